"""Parquet, delimited text and workbooks behind one interface."""
