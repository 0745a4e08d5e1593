"""The declaration of every feature: its name, definition and family."""
