"""The interface between the executor and the code that computes each kind of feature.

To add a kind of feature, declare it in `catalog/` with a new `FeatureDefinition`, write its
calculator, and list that in `execution/matrix_builder.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from amlscore.features.aggregates.shard_task import PostingLayout, ShardResult
from amlscore.features.catalog.definitions import FeatureDefinition
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.partitioning import TimePartition


class RowChunk(NamedTuple):
    """One thread's part of a batch of target rows."""

    thread_index: int
    target_offset: int  # the index of its first row in the partition's `target_rows`
    row_indices: np.ndarray
    frame: pl.DataFrame  # those rows of the encoded table
    matrix: np.ndarray  # float32, (row, feature): the output


class FeatureCalculator[Definition: FeatureDefinition](ABC):
    """Writes the matrix columns of one type of definition, for the rows of one time partition.

    The executor calls `start_partition` once. For each batch, in row order, it then calls
    `start_batch`, and `fill_chunk` on several threads at the same time.
    """

    definition_type: ClassVar[type[FeatureDefinition]]

    def __init__(self, history: EncodedTransactions, columns: Mapping[Definition, int]) -> None:
        """`columns` maps each definition to its column index in the matrix."""
        self.history = history
        self.columns = columns

    def get_posting_layouts(self) -> Mapping[str, PostingLayout]:
        """Return the entity types whose shard tasks it needs, with the aggregates to compute."""
        return {}

    def list_written_columns(self) -> Sequence[int]:
        """Return the index of every matrix column that `fill_chunk` writes."""
        return list(self.columns.values())

    def start_partition(  # noqa: B027  (optional)
        self, partition: TimePartition, shard_results: Sequence[ShardResult]
    ) -> None:
        """Prepare for the rows of `partition`, given the results of its shard tasks."""

    def start_batch(self, target_offset: int, row_indices: np.ndarray) -> None:  # noqa: B027
        """Prepare for `row_indices`, the partition's target rows from `target_offset` on."""

    @abstractmethod
    def fill_chunk(self, chunk: RowChunk) -> int | None:
        """Write this calculator's columns of `chunk.matrix`.

        A calculator with bounded searches returns the number of rows whose search was truncated.
        """


def check_column_writers(written_columns: Sequence[int], column_count: int) -> None:
    """Raise ValueError unless `written_columns` has each index below `column_count` exactly once.

    Kernels do not check bounds, and the matrix is not initialized.
    """
    if invalid := [index for index in written_columns if not 0 <= index < column_count]:
        raise ValueError(f"Feature column {invalid[0]} is written, expected [0, {column_count}).")
    writer_counts = np.bincount(np.array(written_columns, np.int64), minlength=column_count)
    if (writer_counts != 1).any():
        index = np.argmax(writer_counts != 1)
        raise ValueError(f"Feature column {index} has {writer_counts[index]} writers, expected 1.")
