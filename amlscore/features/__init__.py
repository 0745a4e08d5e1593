"""The features of a transaction: its own fields, rolling aggregates and the surrounding graph."""
