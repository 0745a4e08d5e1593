"""The typed content of the reports. Each report's JSON file is its serialized record."""
