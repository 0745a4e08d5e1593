"""Blocks of aggregate features, in memory or in scratch files, and their copy into the matrix."""

import uuid
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from amlscore.core.jit.decorators import kernel
from amlscore.core.jit.intrinsics import prefetch
from amlscore.features.arrays import as_readonly

FEATURE_DTYPE = np.dtype(np.float32)
_WRITE_BATCH_SIZE = 1_024  # rows; they are written while they are in the CPU cache
_PREFETCH_DISTANCE = 12  # rows
_FLOATS_PER_CACHE_LINE = 16


@dataclass(frozen=True)
class FeatureBlock:
    """The features of `target_postings[i]` are in row `target_postings[i].slot` of `values`."""

    entity_type: str
    target_postings: np.ndarray  # TARGET_POSTING, sorted by key
    values: np.ndarray | Path  # (slot, column). In a file, the slots are in the order of the keys
    column_count: int

    def spill_to_file(self, directory: Path) -> FeatureBlock:
        """Return an equivalent block whose values are in a new file in `directory`."""
        assert isinstance(self.values, np.ndarray)
        path = directory / f"{uuid.uuid4().hex}.features"
        slots = self.target_postings["slot"]
        with path.open("wb") as file:
            for start in range(0, len(slots), _WRITE_BATCH_SIZE):
                file.write(self.values.take(slots[start : start + _WRITE_BATCH_SIZE], axis=0).data)
        target_postings = self.target_postings.copy()
        target_postings["slot"] = np.arange(len(slots))
        return FeatureBlock(self.entity_type, target_postings, path, self.column_count)

    def copy_to_matrix(
        self, column_ranges: np.ndarray, target_offset: int, matrix: np.ndarray
    ) -> None:
        """Copy the rows that `matrix` has: the partition's target rows from `target_offset` on.

        `column_ranges[side]` is the first matrix column and the column count of that side.
        """
        keys = self.target_postings["key"]
        start = bisect_left(keys, 2 * target_offset)
        stop = bisect_left(keys, 2 * (target_offset + len(matrix)))
        values = self.values
        slot_offset = 0
        if isinstance(values, Path):
            byte_offset = start * self.column_count * FEATURE_DTYPE.itemsize
            value_count = (stop - start) * self.column_count
            values = np.fromfile(values, FEATURE_DTYPE, value_count, offset=byte_offset)
            values = values.reshape(stop - start, self.column_count)
            slot_offset = start
        target_postings = as_readonly(self.target_postings[start:stop])
        _copy_rows(
            as_readonly(values), slot_offset, target_postings, target_offset, column_ranges, matrix
        )


@kernel
def _copy_rows(
    values: np.ndarray,
    slot_offset: int,
    target_postings: np.ndarray,
    target_offset: int,
    column_ranges: np.ndarray,
    matrix: np.ndarray,
) -> None:
    column_count = values.shape[1]
    for index in range(len(target_postings)):
        prefetch_index = min(index + _PREFETCH_DISTANCE, len(target_postings) - 1)
        prefetch_slot = target_postings[prefetch_index].slot - slot_offset
        for column in range(0, column_count + _FLOATS_PER_CACHE_LINE - 1, _FLOATS_PER_CACHE_LINE):
            prefetch(values, prefetch_slot * column_count + column)
        target_index = target_postings[index].key >> 1
        side = target_postings[index].key & 1
        source = values[target_postings[index].slot - slot_offset]
        destination = matrix[target_index - target_offset, column_ranges[side, 0] :]
        for column in range(np.uint64(column_ranges[side, 1])):
            destination[column] = source[column]
