"""Headers, and the mapping from a file's columns to the canonical fields."""
