"""Reasons: sentences about a subject, computed from its transactions."""
