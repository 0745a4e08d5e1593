"""The interface of the kernels that aggregate postings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.core.time_units import DAY
from amlscore.features.aggregates.postings import PostingTable
from amlscore.features.catalog.definitions import PostingAggregate, Side

MIN_TIMESTAMP = -(2**62)  # before every window


class PostingKernel[Definition: PostingAggregate](ABC):
    """Computes one type of aggregate. An instance owns scratch arrays, so it serves one thread."""

    definition_type: ClassVar[type[PostingAggregate]]

    @abstractmethod
    def __init__(
        self, columns: Mapping[Definition, int], max_posting_count: int, *, use_wide_sums: bool
    ) -> None:
        """`columns` maps each definition to its column in the block rows of its side.

        No entity has more than `max_posting_count` postings. See `fixed_point` for wide sums.
        """

    @abstractmethod
    def list_written_columns(self, side: Side) -> list[int]:
        """Return the block columns that `fill_block` writes for a posting on `side`."""

    @abstractmethod
    def fill_block(self, table: PostingTable, block: np.ndarray) -> None:
        """Write `block[posting.slot]` for each target posting. `block` is float32."""


@internal_kernel(forceinline=True)
def compute_days_since(event_time: int, time: int, lookback: int) -> float:
    """Return the days from `event_time` to `time`, or NaN if the event is outside `lookback`."""
    if event_time > time - lookback:
        return (time - event_time) * (1 / DAY)
    return np.nan
