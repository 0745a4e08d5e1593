"""Grouping of positive transactions into cases, the units that the bootstrap resamples."""

from datetime import timedelta

import numpy as np
import polars as pl

# A longer gap between two positive transactions of an account starts a new case.
_MAX_GAP = timedelta(days=30)


def assign_case_indices(positives: pl.DataFrame) -> pl.Series:
    """Return a case index for each row of `positives`, from 0 in order of first appearance.

    `positives` is sorted by `timestamp`. Rows with the same `case_id` are one case. Rows without
    a `case_id` are one case if a chain of them shares a `sender` or a `receiver`.
    """
    has_case_id = pl.col("case_id").is_not_null()
    keys = positives.select(
        "timestamp",
        first_key=pl.when(has_case_id)
        .then("case:" + pl.col("case_id"))
        .otherwise("account:" + pl.col("sender")),
        second_key=pl.when(~has_case_id).then("account:" + pl.col("receiver")),
    ).with_row_index()
    # An edge links each row to the previous row with the same key.
    gap = pl.col("timestamp").diff().over("key")
    edges = (
        keys.unpivot(index=["index", "timestamp"], value_name="key")
        .drop_nulls("key")
        .sort("index")
        .with_columns(previous_index=pl.col("index").shift().over("key"))
        .filter(pl.col("key").str.starts_with("case:") | (gap <= _MAX_GAP))
        .drop_nulls("previous_index")
    )
    roots = find_connected_components(
        len(positives), edges["index"].to_numpy(), edges["previous_index"].to_numpy()
    )
    _, case_indices = np.unique(roots, return_inverse=True)
    return pl.Series("case", case_indices, pl.Int64)


def find_connected_components(
    node_count: int, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the lowest node of each node's component, with shape `(node_count,)`.

    Edge `i` links `sources[i]` and `targets[i]`. The method is hooking with pointer jumping.
    """
    roots = np.arange(node_count)
    while (roots[sources] != roots[targets]).any():
        source_roots = roots[sources]
        target_roots = roots[targets]
        np.minimum.at(
            roots, np.maximum(source_roots, target_roots), np.minimum(source_roots, target_roots)
        )
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
