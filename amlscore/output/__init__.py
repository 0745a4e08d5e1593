"""Writers for Parquet, CSV and Excel output."""
