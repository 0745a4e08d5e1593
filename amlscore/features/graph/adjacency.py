"""The graph of new relationships: one edge for each payment to a new counterparty.

That omits salaries, rent and regular purchases, which keeps the graph sparse and leaves the motifs
that a laundering scheme creates. Each account has two edge lists in time order, with the index
`2 * account + direction`. An `EdgeWindow` slides through time, and exposes a range of each list.
"""

from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.jit.intrinsics import prefetch
from amlscore.features.arrays import Record, as_readonly
from amlscore.features.catalog.definitions import Direction
from amlscore.features.graph.flow_chains import FlowFlag, FlowTable

MAX_SCANNED_EDGES = 16  # of one list, by one step of a search
MAX_NON_HUB_DEGREE = 32  # Motifs through an account with a higher degree are uninformative.
_MAX_SIMILAR_AMOUNT_RATIO = 2.0  # amounts within this ratio may belong to one scheme

_EDGE = np.dtype([("account", "i4"), ("amount", "f4"), ("row", "i4")])  # `account`: the other end
_EDGES_PER_CACHE_LINE = 64 // _EDGE.itemsize
_EDGE_RANGE = np.dtype([("start", "i4"), ("stop", "i4")])


class AdjacencyList(NamedTuple):
    sender: np.ndarray  # by graph row
    receiver: np.ndarray
    offsets: np.ndarray  # by list: the index of its first edge
    edges: np.ndarray


class EdgeWindow(NamedTuple):
    ranges: np.ndarray  # by list: its edges within the window
    repeat_payment_counts: np.ndarray  # by account: the payments that it sent that are not edges
    row_range: np.ndarray  # the window's first graph row, and the first after it


def build_adjacency_list(
    senders: np.ndarray, receivers: np.ndarray, flows: FlowTable, account_count: int
) -> AdjacencyList:
    """Group the edges with a counting sort. See `collect_postings` for the shifted offsets."""
    counts = np.zeros(2 * account_count + 2, np.int32)
    graph = AdjacencyList(as_readonly(senders), as_readonly(receivers), counts, np.empty(0, _EDGE))
    _insert_edges(graph._replace(offsets=counts[2:]), flows)
    offsets = counts.cumsum(dtype=np.int32)
    graph = graph._replace(offsets=offsets[:-2], edges=np.empty(offsets[-1], _EDGE))
    if len(graph.edges):
        _insert_edges(graph._replace(offsets=offsets[1:]), flows)
    return graph


def create_edge_window(graph: AdjacencyList) -> EdgeWindow:
    """Return an empty window before the first row."""
    ranges = np.empty(len(graph.offsets), _EDGE_RANGE)
    ranges["start"] = graph.offsets
    ranges["stop"] = graph.offsets
    return EdgeWindow(ranges, np.zeros(len(ranges) // 2, np.int32), np.zeros(2, np.int64))


@internal_kernel(forceinline=True)
def _is_edge(graph: AdjacencyList, flows: FlowTable, row: int) -> bool:
    is_new = flows.flags[row] & FlowFlag.NEW_COUNTERPARTY.value != 0
    return is_new and graph.sender[row] != graph.receiver[row]


@kernel
def _insert_edges(graph: AdjacencyList, flows: FlowTable) -> None:
    """Advance each list's offset past its edges, and write them unless `graph.edges` is empty."""
    for row in range(len(flows.time)):
        if _is_edge(graph, flows, row):
            accounts = (graph.sender[row], graph.receiver[row])
            for direction in range(2):
                list_index = 2 * accounts[direction] + direction
                if len(graph.edges):
                    edge = graph.edges[graph.offsets[list_index]]
                    edge.account = accounts[1 - direction]
                    edge.amount = flows.amount[row]
                    edge.row = row
                graph.offsets[list_index] += 1


@internal_kernel(forceinline=True)
def advance_edge_window(
    graph: AdjacencyList, flows: FlowTable, window: EdgeWindow, start_time: int, end_time: int
) -> None:
    """Move `window` forward to the interval (start_time, end_time]."""
    start_row = window.row_range[0]
    stop_row = window.row_range[1]
    while stop_row < len(flows.time) and flows.time[stop_row] <= end_time:
        if _is_edge(graph, flows, stop_row):
            window.ranges[2 * graph.sender[stop_row] + Direction.OUT].stop += 1
            window.ranges[2 * graph.receiver[stop_row] + Direction.IN].stop += 1
        elif graph.sender[stop_row] >= 0:
            window.repeat_payment_counts[graph.sender[stop_row]] += 1
        stop_row += 1
    while start_row < stop_row and flows.time[start_row] <= start_time:
        if _is_edge(graph, flows, start_row):
            window.ranges[2 * graph.sender[start_row] + Direction.OUT].start += 1
            window.ranges[2 * graph.receiver[start_row] + Direction.IN].start += 1
        elif graph.sender[start_row] >= 0:
            window.repeat_payment_counts[graph.sender[start_row]] -= 1
        start_row += 1
    window.row_range[0] = start_row
    window.row_range[1] = stop_row


@internal_kernel(forceinline=True)
def get_degree(window: EdgeWindow, account: int, direction: int) -> int:
    # An unsigned index omits Numba's check for a negative one.
    edge_range = window.ranges[np.uint64(2 * account + direction)]
    return edge_range.stop - edge_range.start


@internal_kernel(forceinline=True)
def is_hub(window: EdgeWindow, account: int) -> bool:
    out_degree = get_degree(window, account, Direction.OUT.value)
    return max(out_degree, get_degree(window, account, Direction.IN.value)) > MAX_NON_HUB_DEGREE


@internal_kernel(forceinline=True)
def get_recent_edge_range(window: EdgeWindow, account: int, direction: int) -> range:
    """Return the indices of a list's latest MAX_SCANNED_EDGES edges within the window."""
    edge_range = window.ranges[np.uint64(2 * account + direction)]
    start = max(edge_range.start, edge_range.stop - MAX_SCANNED_EDGES)
    return range(np.uint64(start), np.uint64(edge_range.stop))


@internal_kernel(forceinline=True)
def prefetch_edges(graph: AdjacencyList, window: EdgeWindow, account: int) -> None:
    """Start loading an account's recent edges, so that a search does not stall on each list."""
    for direction in range(2):
        stop = window.ranges[np.uint64(2 * account + direction)].stop
        for distance in range(1, MAX_SCANNED_EDGES + 1, _EDGES_PER_CACHE_LINE):
            prefetch(graph.edges, stop - distance)


@internal_kernel(forceinline=True)
def has_similar_amount(edge: Record, amount: float) -> bool:
    max_ratio = _MAX_SIMILAR_AMOUNT_RATIO
    return (edge.amount <= max_ratio * amount) & (amount <= max_ratio * edge.amount)
