"""Features computed from one transaction and lookups."""
