"""Reads input files into one sorted table of canonical transactions."""
