"""Parsers for strings, numbers, dates and timestamps."""
