"""Rolling aggregates over the transactions of an account, customer or identifier."""
