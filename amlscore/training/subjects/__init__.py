"""Training and evaluation on subjects: customers, and accounts without a customer."""
