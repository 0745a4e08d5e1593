"""The maximum amount in a sliding window, from a monotonic queue."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from amlscore.core.jit.decorators import kernel
from amlscore.features.aggregates.posting_kernel import PostingKernel
from amlscore.features.aggregates.postings import PostingTable
from amlscore.features.arrays import NONE
from amlscore.features.catalog.definitions import RollingMax, Side, Window


class RollingMaxKernel(PostingKernel[RollingMax]):
    definition_type = RollingMax

    def __init__(
        self, columns: Mapping[RollingMax, int], max_posting_count: int, *, use_wide_sums: bool
    ) -> None:
        # For each direction and window, the block column of each side, or NONE.
        self._columns: dict[tuple[int, Window], np.ndarray] = defaultdict(lambda: np.full(2, NONE))
        for definition, column in columns.items():
            self._columns[int(definition.direction), definition.window][definition.side] = column
        self._queue = np.empty(max_posting_count, np.int32)

    def list_written_columns(self, side: Side) -> list[int]:
        return [int(columns[side]) for columns in self._columns.values() if columns[side] != NONE]

    def fill_block(self, table: PostingTable, block: np.ndarray) -> None:
        for (direction, window), columns in self._columns.items():
            _fill_rolling_max(table, direction, window, columns, self._queue, block)


@kernel
def _fill_rolling_max(
    table: PostingTable,
    direction: int,
    window: Window,
    columns: np.ndarray,
    queue: np.ndarray,
    block: np.ndarray,
) -> None:
    """`queue[front:back]` indexes the window's postings that exceed all its later ones."""
    postings = table.postings
    for entity in range(len(table.offsets) - 1):
        if table.slot_offsets[entity] == table.slot_offsets[entity + 1]:
            continue
        end_index = table.offsets[entity]
        stop = table.offsets[entity + 1]
        front = back = 0
        for index in range(table.offsets[entity], stop):
            posting = postings[index]
            if posting.slot < 0 or columns[posting.direction] == NONE:
                continue
            start_time = posting.time - window.lookback
            while end_index < stop and postings[end_index].time <= posting.time + window.lookahead:
                entering = postings[end_index]
                if entering.direction == direction and entering.time > start_time:
                    while back > front and postings[queue[back - 1]].amount <= entering.amount:
                        back -= 1
                    queue[back] = end_index
                    back += 1
                end_index += 1
            while front < back and postings[queue[front]].time <= start_time:
                front += 1
            max_amount = postings[queue[front]].amount if front < back else np.nan
            block[posting.slot, columns[posting.direction]] = max_amount
