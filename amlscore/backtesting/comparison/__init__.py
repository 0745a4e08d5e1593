"""Comparisons with a challenger model, and with the alerts of another system."""
