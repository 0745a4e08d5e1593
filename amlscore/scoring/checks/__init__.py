"""Checks on a run's input: history, daily volume, rejects and reconciliation."""
