"""From flagged transactions to the alerts and cases that investigators review."""
