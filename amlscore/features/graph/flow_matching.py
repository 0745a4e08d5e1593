"""Match each outgoing payment with the incoming payment that most likely funds it."""

import numpy as np

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.features.aggregates.postings import PostingTable
from amlscore.features.arrays import NONE, Record
from amlscore.features.catalog.definitions import Accumulator, Direction
from amlscore.features.execution.buffer_pool import BufferPool

MAX_CANDIDATES = 32  # the latest incoming payments that are compared
# The ratio of a pass-through to its source: lower after a fee, a little higher after conversion.
MIN_PASS_THROUGH_RATIO = 0.9
MAX_PASS_THROUGH_RATIO = 1.02
# Makes the two bounds equally distant from a ratio of 1.
_EXCESS_WEIGHT = (1 - MIN_PASS_THROUGH_RATIO) / (MAX_PASS_THROUGH_RATIO - 1)

# What the graph needs to know of a row, and only its sender's shard can compute.
FLOW_LINK = np.dtype(
    [("row", "i4"), ("source_row", "i4"), ("is_new", "?"), ("is_truncated", "?")], align=True
)


def match_flows(
    table: PostingTable, max_delay: int, start_time: int, buffers: BufferPool
) -> np.ndarray:
    """Return a FLOW_LINK for each OUT posting after `start_time`, and flag the pass-throughs.

    A source is at most `max_delay` earlier. Times are microseconds.
    """
    links = buffers.get_thread_array("flow_links", table.postings.shape, FLOW_LINK)
    incoming = np.empty(table.get_max_posting_count(), np.int32)
    link_count = _match_postings(table, max_delay, start_time, incoming, links)
    return links[:link_count].copy()


@internal_kernel(forceinline=True)
def is_pass_through(amount: float, source_amount: float) -> bool:
    min_amount = MIN_PASS_THROUGH_RATIO * source_amount
    return amount > 0 and min_amount <= amount <= MAX_PASS_THROUGH_RATIO * source_amount


@kernel
def _match_postings(
    table: PostingTable, max_delay: int, start_time: int, incoming: np.ndarray, links: np.ndarray
) -> int:
    """`incoming[front:back]` is a queue of the entity's IN postings within `max_delay`."""
    postings = table.postings
    link_count = 0
    for entity in range(len(table.offsets) - 1):
        stop = table.offsets[entity + 1]
        start = stop
        while start > table.offsets[entity] and postings[start - 1].time > start_time - max_delay:
            start -= 1
        end_index = start
        front = back = 0
        for index in range(start, stop):
            posting = postings[index]
            if posting.direction != Direction.OUT or posting.time <= start_time:
                continue
            while end_index < stop and postings[end_index].time <= posting.time:
                incoming[back] = end_index  # Overwritten unless it is IN. This avoids a branch.
                back += postings[end_index].direction == Direction.IN
                end_index += 1
            while front < back and postings[incoming[front]].time <= posting.time - max_delay:
                front += 1
            candidates = incoming[max(front, back - MAX_CANDIDATES) : back]
            source = _find_nearest_amount(postings, posting, candidates)
            link = links[link_count]
            link_count += 1
            link.row = posting.row
            link.source_row = NONE if source == NONE else postings[source].row
            link.is_new = posting.flags >> Accumulator.NEW_COUNTERPARTY & 1
            link.is_truncated = back - front > MAX_CANDIDATES
            if source != NONE and is_pass_through(posting.amount, postings[source].amount):
                posting.flags |= 1 << Accumulator.PASS_THROUGH
    return link_count


@internal_kernel(forceinline=True)
def _find_nearest_amount(postings: np.ndarray, posting: Record, candidates: np.ndarray) -> int:
    """Return the candidate whose amount is nearest, the latest among equals, or NONE."""
    best_index = NONE
    min_distance = np.inf
    for index in candidates:
        candidate = postings[index]
        ratio = np.float64(posting.amount) / candidate.amount
        distance = max(1 - ratio, (ratio - 1) * _EXCESS_WEIGHT)
        if distance <= min_distance and candidate.amount > 0 and candidate.row != posting.row:
            best_index = index
            min_distance = distance
    return best_index
