"""Outcomes, when they became known, and splits in time."""
