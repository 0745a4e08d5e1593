"""Scenarios: aggregate conditions on a window of each subject's transactions."""
