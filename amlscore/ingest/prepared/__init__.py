"""Row ranges of typed Parquet files, converted independently: in parallel, on Dask or only once.

Converting most input depends on the rest of the run, which decides formats, rejects and duplicates.
A *prepared chunk* is a row range whose conversion depends only on its file and the config. All
other rows take the ordinary path of `BatchReader`, and the two kinds are merged into one table.
"""
