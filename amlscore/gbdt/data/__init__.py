"""Input matrices and frames, and their conversion to binned datasets."""
