"""Group flagged transactions into cases, and track the cases across runs."""
