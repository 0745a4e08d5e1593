"""The SQL conditions of rules and scenarios: their columns, parsing and validation."""
