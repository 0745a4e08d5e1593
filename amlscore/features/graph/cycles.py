"""Time-ordered paths through a row, and whether they form a cycle.

Two breadth-first searches follow edges with an amount similar to the row's: forward in time from
its receiver, and backward in time from its sender. An account that both reach closes a cycle.
"""

from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.features.arrays import NONE, Record
from amlscore.features.catalog.definitions import Direction, GraphColumn
from amlscore.features.graph.adjacency import (
    MAX_SCANNED_EDGES,
    AdjacencyList,
    EdgeWindow,
    has_similar_amount,
)
from amlscore.features.graph.flow_chains import FlowTable

MAX_REACHED_ACCOUNTS = 12  # by each search, besides its origin

# An account that a search has reached, and the row of the edge that led to it.
_NODE = np.dtype([(name, "i4") for name in ("account", "row", "depth")])


class PathSearchState(NamedTuple):
    nodes: np.ndarray  # the queue of the forward search, followed by that of the backward search
    node_marks: np.ndarray  # (account, direction): 1 + its index in `nodes`, or 0 if unreached


def create_path_search_state(account_count: int) -> PathSearchState:
    nodes = np.empty(2 * (MAX_REACHED_ACCOUNTS + 1), _NODE)
    return PathSearchState(nodes, np.zeros((account_count, 2), np.uint8))


@internal_kernel(forceinline=True)
def compute_path_features(
    graph: AdjacencyList,
    flows: FlowTable,
    window: EdgeWindow,
    state: PathSearchState,
    row: int,
    values: np.ndarray,
) -> bool:
    """Write the cycle and layer columns of `values`. Return whether a search was truncated."""
    nodes, node_marks = state
    forward_stop, is_forward_truncated = _search_paths(
        graph, flows, window, state, row, Direction.OUT.value, 0
    )
    backward_stop, is_backward_truncated = _search_paths(
        graph, flows, window, state, row, Direction.IN.value, forward_stop
    )
    # The last node of a breadth-first search is the deepest.
    values[GraphColumn.LAYERS_AFTER] = nodes[forward_stop - 1].depth
    values[GraphColumn.LAYERS_BEFORE] = nodes[backward_stop - 1].depth

    min_length = 0
    for backward in range(forward_stop, backward_stop):
        forward = node_marks[nodes[backward].account, Direction.OUT] - 1
        if forward != NONE:
            length = nodes[forward].depth + nodes[backward].depth + 1
            if not min_length or length < min_length:
                min_length = length
    values[GraphColumn.CYCLE_LENGTH] = min_length

    for index in range(backward_stop):
        node_marks[nodes[index].account, Direction.OUT] = 0
        node_marks[nodes[index].account, Direction.IN] = 0
    return is_forward_truncated or is_backward_truncated


@internal_kernel(forceinline=True)
def _search_paths(
    graph: AdjacencyList,
    flows: FlowTable,
    window: EdgeWindow,
    state: PathSearchState,
    row: int,
    direction: int,
    start: int,
) -> tuple[int, bool]:
    """Fill `state.nodes` from `start` on. Return their end, and whether they are truncated."""
    nodes, node_marks = state
    origin = graph.receiver[row] if direction == Direction.OUT else graph.sender[row]
    _add_node(state, start, origin, row, 0, direction)
    amount = flows.amount[row]
    current = start
    stop = start + 1
    while current < stop:
        for edge_index in _find_next_edges(graph, flows, window, nodes[current], direction):
            edge = graph.edges[np.uint64(edge_index)]
            if has_similar_amount(edge, amount) and not node_marks[edge.account, direction]:
                if stop - start > MAX_REACHED_ACCOUNTS:
                    return stop, True
                _add_node(state, stop, edge.account, edge.row, nodes[current].depth + 1, direction)
                stop += 1
        current += 1
    return stop, False


@internal_kernel(forceinline=True)
def _add_node(
    state: PathSearchState, index: int, account: int, row: int, depth: int, direction: int
) -> None:
    node = state.nodes[index]
    node.account = account
    node.row = row
    node.depth = depth
    state.node_marks[account, direction] = index + 1


@internal_kernel(forceinline=True)
def _find_next_edges(
    graph: AdjacencyList, flows: FlowTable, window: EdgeWindow, node: Record, direction: int
) -> range:
    """Return the edges that extend a path, nearest in time first: OUT no earlier, IN no later."""
    edge_range = window.ranges[2 * node.account + direction]
    # Binary search for the first edge at or after `min_time`. Often there is none.
    min_time = flows.time[node.row] + (direction == Direction.IN)
    low = edge_range.start
    high = edge_range.stop
    if low < high and flows.time[graph.edges[high - 1].row] < min_time:
        low = high
    while low < high:
        middle = (low + high) >> 1
        if flows.time[graph.edges[middle].row] < min_time:
            low = middle + 1
        else:
            high = middle
    if direction == Direction.OUT:
        return range(low, min(low + MAX_SCANNED_EDGES, edge_range.stop))
    return range(low - 1, max(low - MAX_SCANNED_EDGES, edge_range.start) - 1, -1)
