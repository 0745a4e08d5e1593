"""The postings of one shard, grouped by entity and in time order within each entity.

An entity belongs to the shard that the low bits of its code name. Its postings are contiguous, so
the aggregate kernels read memory sequentially and keep one entity's state in the CPU cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import allocate_on_stack, prefetch
from amlscore.features.aggregates.fixed_point import FIXED_POINT_SCALE
from amlscore.features.arrays import NONE, Record, as_readonly
from amlscore.features.catalog.definitions import ACCOUNT, CUSTOMER, Accumulator
from amlscore.features.catalog.feature import SIDES
from amlscore.features.encoded_transactions import MISSING_CODE, EncodedTransactions
from amlscore.features.execution.buffer_pool import BufferPool

INDEX_SENTINEL = np.iinfo(np.int32).max  # greater than every index
LOG_STEPS_PER_DOUBLING = 256
# Shifted right by 15 bits, a float32 is its biased exponent and 8 mantissa bits. The offset makes
# the logarithm of the smallest amount, 1 / FIXED_POINT_SCALE, zero.
_LOG_SHIFT = 15
_LOG_OFFSET = (127 - 10) * LOG_STEPS_PER_DOUBLING
_PREFETCH_DISTANCE = 12  # postings
_SCATTER_BLOCK_SIZE = 2_048  # rows
_SCATTER_BLOCK_POSTINGS = 2 * _SCATTER_BLOCK_SIZE
_POSTING_COLUMNS = ("time", "amount", "type", "currency", "is_near_threshold", *SIDES)

POSTING = np.dtype(
    [
        ("time", "i8"),
        ("amount", "f4"),  # normalized and absolute
        ("row", "i4"),  # relative to the partition's `start_row`
        ("slot", "i4"),  # the row of the feature block that it fills; NONE unless it is a target
        ("counterparty", "i4"),  # an index that is unique within the entity, or NONE
        # The adjacent postings with this counterparty and direction. NONE and INDEX_SENTINEL mark
        # the ends. Without a counterparty the two are reversed, so it never counts as distinct.
        ("previous", "i4"),
        ("next", "i4"),
        ("log_amount", "i2"),  # approximately log2, in LOG_STEPS_PER_DOUBLING steps
        ("flags", "u2"),  # bit n is set if Accumulator n counts it
        ("direction", "u1"),
        ("type", "u1"),
        ("currency", "u1"),
        ("country", "u1"),  # of the counterparty
    ]
)
# A posting of a target row. `key` is 2 * (the index in the partition's `target_rows`) + side.
TARGET_POSTING = np.dtype([("key", "i4"), ("slot", "i4")])

type BySide = tuple[np.ndarray, np.ndarray]  # indexed by Side


class Shard(NamedTuple):
    entity_type: str
    shard_id: int
    bits: int  # the entity type has 2 ** bits shards


class PostingTable(NamedTuple):
    """Entity `code >> shard.bits` has `postings[offsets[entity] : offsets[entity + 1]]`."""

    postings: np.ndarray
    offsets: np.ndarray
    slot_offsets: np.ndarray  # likewise, the entity's rows of the feature block

    def get_max_posting_count(self) -> int:
        """Return the number of postings of the largest entity."""
        return int(np.diff(self.offsets).max(initial=0))


class _Segment(NamedTuple):
    """Consecutive rows of the encoded table."""

    first_row: int  # relative to the partition's `start_row`
    time: np.ndarray
    amount: np.ndarray
    type: np.ndarray
    currency: np.ndarray
    is_near_threshold: np.ndarray
    countries: BySide
    entities: BySide
    counterparties: BySide


def collect_postings(
    history: EncodedTransactions,
    shard: Shard,
    start_row: int,
    stop_row: int,
    target_rows: np.ndarray,
    buffers: BufferPool,
) -> tuple[PostingTable, np.ndarray]:
    """Group the shard's postings of rows `start_row` to `stop_row` with a counting sort.

    Returns them, and a TARGET_POSTING array, sorted by key, for the sorted `target_rows`.
    """
    targets = np.append(target_rows - start_row, INDEX_SENTINEL).astype(np.int32)
    entity_count = (history.entity_counts[shard.entity_type] >> shard.bits) + 1
    # Entity e is counted at index e + 2. After the cumulative sum, index e + 1 is its write cursor.
    # After the scatter, index e is its offset.
    offsets = np.zeros(entity_count + 2, np.int32)
    slot_offsets = np.zeros(entity_count + 2, np.int32)
    columns = _list_party_columns(shard.entity_type)
    for first_row, frame in history.table.iter_segments(columns, start_row, stop_row):
        _count_postings(
            get_entity_codes(history, shard.entity_type, frame),
            first_row - start_row,
            targets[targets.searchsorted(np.int32(first_row - start_row)) :],
            shard.shard_id,
            shard.bits,
            offsets[2:],
            slot_offsets[2:],
        )
    offsets = offsets.cumsum(dtype=np.int32)
    slot_offsets = slot_offsets.cumsum(dtype=np.int32)

    postings = buffers.get_thread_array("postings", (int(offsets[-1]),), POSTING)
    cursors = PostingTable(postings, offsets[1:], slot_offsets[1:])
    target_postings = np.empty(slot_offsets[-1], TARGET_POSTING)
    written_count = 0
    for segment in _iter_segments(history, shard.entity_type, start_row, stop_row):
        written_count += _scatter_postings(
            segment,
            targets,
            int(targets.searchsorted(np.int32(segment.first_row))),
            shard.shard_id,
            shard.bits,
            cursors,
            target_postings[written_count:],
        )

    table = PostingTable(postings, offsets[:-1], slot_offsets[:-1])
    counterparty_type = CUSTOMER if shard.entity_type == CUSTOMER else ACCOUNT
    _link_counterparties(
        table,
        history.spec.window_lengths.novelty,
        np.zeros(history.entity_counts[counterparty_type], np.int32),
        np.empty((table.get_max_posting_count(), 3), np.int32),
    )
    return table, target_postings


def get_entity_codes(history: EncodedTransactions, entity_type: str, frame: pl.DataFrame) -> BySide:
    """Return the entity of each row's posting on each side, or NONE if there is no posting."""
    if entity_type not in (ACCOUNT, CUSTOMER):  # An identifier has only the sender's posting.
        absent = np.full(frame.height, NONE, np.int32)
        return as_readonly(frame[entity_type].to_numpy()), as_readonly(absent)
    senders = frame["sender"].to_numpy()
    receivers = frame["receiver"].to_numpy()
    if entity_type == CUSTOMER:
        senders = history.customers[senders]
        receivers = history.customers[receivers]
    return as_readonly(senders), as_readonly(receivers)


def _list_party_columns(entity_type: str) -> list[str]:
    return list(SIDES) if entity_type in (ACCOUNT, CUSTOMER) else [entity_type]


def _iter_segments(
    history: EncodedTransactions, entity_type: str, start_row: int, stop_row: int
) -> Iterator[_Segment]:
    for first_row, frame in history.table.iter_segments(None, start_row, stop_row):
        columns = {
            name: as_readonly(frame[name].to_numpy()) for name in _POSTING_COLUMNS if name in frame
        }
        senders = columns["sender"]
        receivers = columns["receiver"]
        missing_codes = as_readonly(np.full(frame.height, MISSING_CODE, np.uint8))
        countries = (missing_codes, missing_codes)
        if history.spec.countries:
            countries = (
                as_readonly(history.countries[senders]),
                as_readonly(history.countries[receivers]),
            )
        entities = get_entity_codes(history, entity_type, frame)
        counterparties = (entities[1], entities[0])
        if entity_type not in (ACCOUNT, CUSTOMER):
            # The counterparty of an identifier is the account that used it.
            counterparties = (as_readonly(np.where(senders < 0, receivers, senders)), entities[1])
        yield _Segment(
            first_row=first_row - start_row,
            time=columns["time"],
            amount=columns["amount"],
            type=columns["type"],
            currency=columns["currency"],
            is_near_threshold=columns.get("is_near_threshold", missing_codes),
            countries=countries,
            entities=entities,
            counterparties=counterparties,
        )


@kernel
def _count_postings(
    entities: BySide,
    first_row: int,
    targets: np.ndarray,
    shard_id: int,
    shard_bits: int,
    posting_counts: np.ndarray,
    slot_counts: np.ndarray,
) -> None:
    """Add each entity's postings, and those of its target rows. `targets` ends with a sentinel."""
    target_index = 0
    for row in range(len(entities[0])):
        is_target = targets[target_index] == first_row + row
        target_index += is_target
        for code in (entities[0][row], entities[1][row]):
            if code >= 0:
                is_in_shard = code & ((1 << shard_bits) - 1) == shard_id
                posting_counts[code >> shard_bits] += is_in_shard
                if is_target:
                    slot_counts[code >> shard_bits] += is_in_shard


@kernel
def _scatter_postings(
    segment: _Segment,
    targets: np.ndarray,
    target_index: int,
    shard_id: int,
    shard_bits: int,
    cursors: PostingTable,
    target_postings: np.ndarray,
) -> int:
    """Write each posting at its entity's cursor. Return the number of `target_postings` written.

    Each block of rows is first filtered without branches. That lets the second loop prefetch the
    cursor and then the destination of a later posting, which are both usually cache misses.
    """
    selected = allocate_on_stack(_SCATTER_BLOCK_POSTINGS, np.int32)  # 2 * row + side
    entities = allocate_on_stack(_SCATTER_BLOCK_POSTINGS, np.int32)
    written_count = 0
    for block_start in range(0, len(segment.time), _SCATTER_BLOCK_SIZE):
        count = 0
        for row in range(block_start, min(block_start + _SCATTER_BLOCK_SIZE, len(segment.time))):
            for side, code in enumerate((segment.entities[0][row], segment.entities[1][row])):
                selected[count] = 2 * row + side
                entities[count] = code >> shard_bits
                count += (code >= 0) & (code & ((1 << shard_bits) - 1) == shard_id)
        for index in range(count):
            prefetch(cursors.offsets, entities[min(index + 2 * _PREFETCH_DISTANCE, count - 1)])
            destination = cursors.offsets[entities[min(index + _PREFETCH_DISTANCE, count - 1)]]
            prefetch(cursors.postings, destination)
            prefetch(cursors.postings, destination + 1)  # A posting can span two cache lines.
            entity = entities[index]
            row = selected[index] >> 1
            side = selected[index] & 1
            posting = cursors.postings[cursors.offsets[entity]]
            cursors.offsets[entity] += 1
            _initialize_posting(posting, segment, row, side)
            while targets[target_index] < posting.row:
                target_index += 1
            if targets[target_index] == posting.row:
                posting.slot = cursors.slot_offsets[entity]
                cursors.slot_offsets[entity] += 1
                target_postings[written_count].key = 2 * target_index + side
                target_postings[written_count].slot = posting.slot
                written_count += 1
    return written_count


@internal_kernel(forceinline=True)
def _initialize_posting(posting: Record, segment: _Segment, row: int, side: int) -> None:
    amount = abs(segment.amount[row])
    posting.time = segment.time[row]
    posting.amount = amount
    posting.row = segment.first_row + row
    posting.slot = NONE
    # A float's bits are a piecewise linear logarithm that is the same on every processor.
    floored_amount = np.float32(max(amount, 1 / FIXED_POINT_SCALE))
    posting.log_amount = (floored_amount.view(np.int32) >> _LOG_SHIFT) - _LOG_OFFSET
    posting.direction = side
    posting.type = segment.type[row]
    posting.currency = segment.currency[row]
    posting.counterparty = segment.counterparties[side][row]
    country = segment.countries[side][row]
    posting.country = segment.countries[1 - side][row]
    has_countries = (country != MISSING_CODE) & (posting.country != MISSING_CODE)
    posting.flags = (
        (posting.counterparty < 0) << Accumulator.EXTERNAL.value
        | (segment.is_near_threshold[row] == 1) << Accumulator.NEAR_THRESHOLD.value
        | (has_countries & (country != posting.country)) << Accumulator.CROSS_BORDER.value
    )


@kernel
def _link_counterparties(
    table: PostingTable, novelty: int, local_indices: np.ndarray, counterparties: np.ndarray
) -> None:
    """Index each entity's counterparties, link the postings of each, and flag new and repeat ones.

    The two scratch arrays are a sparse set, which needs no clearing between entities.
    `counterparties[i]` has the latest OUT posting, the latest IN posting and the code of the
    entity's i-th counterparty. `local_indices[code]` is valid only if that row has the same code.
    """
    postings = table.postings
    for entity in range(len(table.offsets) - 1):
        counterparty_count = 0
        for index in range(table.offsets[entity], table.offsets[entity + 1]):
            posting = postings[index]
            code = posting.counterparty
            if code < 0:
                posting.previous = INDEX_SENTINEL
                posting.next = NONE
                continue
            local_index = local_indices[code]
            if local_index >= counterparty_count or counterparties[local_index, 2] != code:
                local_index = counterparty_count
                counterparty_count += 1
                local_indices[code] = local_index
                counterparties[local_index, 0] = NONE
                counterparties[local_index, 1] = NONE
                counterparties[local_index, 2] = code
            previous = counterparties[local_index, posting.direction]
            counterparties[local_index, posting.direction] = index
            posting.counterparty = local_index
            posting.previous = previous
            posting.next = INDEX_SENTINEL
            if previous != NONE:
                postings[previous].next = index
            if previous == NONE or postings[previous].time <= posting.time - novelty:
                posting.flags |= 1 << Accumulator.NEW_COUNTERPARTY
            else:
                posting.flags |= 1 << Accumulator.REPEAT_COUNTERPARTY
