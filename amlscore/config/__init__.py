"""Loading and validation of the YAML config."""
