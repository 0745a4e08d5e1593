"""Partitioning and execution of the feature computation within the memory limit."""
