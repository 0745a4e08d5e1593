"""The user's own feature columns, stored outside the canonical table."""
