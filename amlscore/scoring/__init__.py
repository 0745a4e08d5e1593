"""The scoring pipeline: row selection, input checks, scoring and publication."""
