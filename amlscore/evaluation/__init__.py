"""Ranking metrics, threshold metrics with confidence intervals, detection delay and drift."""
