"""The resources of a run: its memory budget, scratch files and Dask workers."""
