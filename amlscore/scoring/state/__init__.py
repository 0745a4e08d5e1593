"""The state that persists between scoring runs."""
