"""Seeded synthetic transactions, accounts and cases."""
