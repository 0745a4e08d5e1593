"""Small lookup tables: accounts, exchange rates and case files."""
