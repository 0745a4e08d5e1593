"""Chains of pass-through payments, found by following each row to its source."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.time_units import DAY
from amlscore.features.arrays import NONE, as_readonly
from amlscore.features.catalog.definitions import GraphColumn
from amlscore.features.graph.flow_matching import is_pass_through
from amlscore.features.spec import WindowLengths

MAX_CHAIN_LENGTH = 8


class FlowFlag(IntEnum):
    """The bits of `FlowTable.flags`."""

    NEW_COUNTERPARTY = 1
    TRUNCATED = 2  # it had more than MAX_CANDIDATES possible sources


class FlowTable(NamedTuple):
    """Arrays indexed by graph row. Graph rows count from the partition's `graph_start_row`."""

    time: np.ndarray
    amount: np.ndarray
    flags: np.ndarray
    source_row: np.ndarray  # the incoming payment with the nearest amount, at any distance; or NONE
    # These two consider only the rows within the follow-up, and are empty without one.
    successor_row: np.ndarray  # of the rows with this source, the one with the nearest amount
    forward_chain_length: np.ndarray  # of the longest chain that starts here


def build_flow_table(
    times: np.ndarray, amounts: np.ndarray, links: list[np.ndarray], row_offset: int, follow_up: int
) -> FlowTable:
    """Combine the shards' FLOW_LINK arrays, in which the graph's first row is `row_offset`."""
    forward_count = len(times) if follow_up else 0
    flows = FlowTable(
        time=as_readonly(times),
        amount=np.abs(amounts),
        flags=np.zeros(len(times), np.uint8),
        source_row=np.full(len(times), NONE, np.int32),
        successor_row=np.full(forward_count, NONE, np.int32),
        forward_chain_length=np.zeros(forward_count, np.uint8),
    )
    for shard_links in links:
        _scatter_links(as_readonly(shard_links), row_offset, flows)
    if follow_up:
        _link_successors(flows, follow_up)
    return flows


@kernel
def _scatter_links(links: np.ndarray, row_offset: int, flows: FlowTable) -> None:
    for index in range(len(links)):
        link = links[index]
        row = link.row - row_offset
        if row >= 0:
            new_flag = FlowFlag.NEW_COUNTERPARTY.value * link.is_new
            flows.flags[row] = new_flag + FlowFlag.TRUNCATED.value * link.is_truncated
            flows.source_row[row] = max(link.source_row - row_offset, NONE)


@kernel
def _link_successors(flows: FlowTable, follow_up: int) -> None:
    """Fill the two forward arrays by walking back from each row to its sources."""
    for row in range(len(flows.time)):
        source = flows.source_row[row]
        if source == NONE or flows.time[row] > flows.time[source] + follow_up:
            continue
        current_best = flows.successor_row[source]
        difference = _get_amount_difference(flows, row, source)
        if current_best == NONE or difference < _get_amount_difference(flows, current_best, source):
            flows.successor_row[source] = row
        ancestor = row
        for length in range(1, _measure_chain(flows, row, flows.time[row] - follow_up - 1) + 1):
            ancestor = flows.source_row[ancestor]
            flows.forward_chain_length[ancestor] = max(flows.forward_chain_length[ancestor], length)


@internal_kernel(forceinline=True)
def _get_amount_difference(flows: FlowTable, row: int, source: int) -> float:
    return abs(np.float64(flows.amount[row]) - flows.amount[source])


@internal_kernel(forceinline=True)
def _measure_chain(flows: FlowTable, row: int, start_time: int) -> int:
    """Return the number of payments after `start_time` in the pass-through chain before `row`."""
    current = row
    for length in range(MAX_CHAIN_LENGTH):
        source = flows.source_row[current]
        if source == NONE or not is_pass_through(flows.amount[current], flows.amount[source]):
            return length
        if flows.time[source] <= start_time:
            return length
        visited = row
        for _ in range(length + 1):  # Payments with equal times can fund each other in a cycle.
            if visited == source:
                return length
            visited = flows.source_row[visited]
        current = source
    return MAX_CHAIN_LENGTH


@internal_kernel(forceinline=True)
def compute_flow_features(
    flows: FlowTable, row: int, lengths: WindowLengths, values: np.ndarray
) -> None:
    """Write the flow columns of `values`, which the caller has set to NaN."""
    source = flows.source_row[row]
    if source != NONE:
        values[GraphColumn.FUNDING_SHARE] = flows.amount[row] / flows.amount[source]
        values[GraphColumn.FUNDING_DELAY] = (flows.time[row] - flows.time[source]) * (1 / DAY)
    values[GraphColumn.CHAIN_BEFORE] = _measure_chain(flows, row, flows.time[row] - lengths.graph)
    values[GraphColumn.CHAIN_AFTER] = 0
    if not lengths.follow_up or flows.successor_row[row] == NONE:
        return
    successor = flows.successor_row[row]
    values[GraphColumn.ONWARD_SHARE] = flows.amount[successor] / flows.amount[row]
    values[GraphColumn.ONWARD_DELAY] = (flows.time[successor] - flows.time[row]) * (1 / DAY)
    values[GraphColumn.CHAIN_AFTER] = flows.forward_chain_length[row]
