"""Counts of the triangles and four-cycles that a row completes with edges of a similar amount.

The kernel marks the neighbors of the sender and of the receiver. It then goes one hop (triangles)
and two hops (four-cycles) from the receiver, and counts the marked neighbors of the sender.
"""

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.features.catalog.definitions import Direction, GraphColumn, Side
from amlscore.features.graph.adjacency import (
    AdjacencyList,
    EdgeWindow,
    get_recent_edge_range,
    has_similar_amount,
    prefetch_edges,
)
from amlscore.features.graph.flow_chains import FlowTable

# Each kind of four-cycle: its column, then the directions of the receiver's edge to a neighbor, of
# that neighbor's edge to a fourth account, and of the sender's edge to the fourth account.
_OUT = Direction.OUT.value
_IN = Direction.IN.value
_FOUR_CYCLES = (
    # Another payer of the receiver has a payee in common with the sender.
    (GraphColumn.BIPARTITE.value, _IN, _OUT, _OUT),
    # Another payer of the receiver has a payer in common with the sender.
    (GraphColumn.GATHERED.value, _IN, _IN, _IN),
    # A payee of the receiver is also paid by a payee of the sender.
    (GraphColumn.SCATTERED.value, _OUT, _IN, _OUT),
)


def create_neighbor_marks(account_count: int) -> np.ndarray:
    """Return a scratch array of shape (account, side, direction), which is zero between rows.

    An element is 1 + the row of the edge by which that list of the row's party reaches the account.
    """
    return np.zeros((account_count, 2, 2), np.int32)


@internal_kernel(forceinline=True)
def compute_motif_features(
    graph: AdjacencyList,
    flows: FlowTable,
    window: EdgeWindow,
    neighbor_marks: np.ndarray,
    row: int,
    values: np.ndarray,
) -> None:
    """Write the columns TRIANGLES to SCATTERED of `values`."""
    accounts = (graph.sender[row], graph.receiver[row])
    amount = flows.amount[row]
    for column in range(GraphColumn.TRIANGLES, GraphColumn.NEIGHBORS):
        values[column] = 0
    _mark_neighbors(graph, window, accounts, amount, neighbor_marks, True)
    for direction in range(2):
        for edge_index in get_recent_edge_range(window, graph.receiver[row], direction):
            edge = graph.edges[edge_index]
            # This skips dissimilar amounts, and all but one edge to each neighbor.
            if neighbor_marks[edge.account, Side.RECEIVER, direction] != edge.row + 1:
                continue
            closing_mark = max(
                neighbor_marks[edge.account, Side.SENDER, Direction.OUT],
                neighbor_marks[edge.account, Side.SENDER, Direction.IN],
            )
            if closing_mark:
                values[GraphColumn.TRIANGLES] += 1
            for column, first_direction, second_direction, closing_direction in _FOUR_CYCLES:
                if first_direction == direction:
                    second_hop_edges = get_recent_edge_range(window, edge.account, second_direction)
                    values[column] += _count_four_cycles(
                        graph, second_hop_edges, amount, neighbor_marks, closing_direction
                    )
    _mark_neighbors(graph, window, accounts, amount, neighbor_marks, False)


@internal_kernel(forceinline=True)
def _mark_neighbors(
    graph: AdjacencyList,
    window: EdgeWindow,
    accounts: tuple[int, int],
    amount: float,
    neighbor_marks: np.ndarray,
    is_set: bool,
) -> None:
    """Set or clear the marks of edges with a similar amount, except those between `accounts`."""
    for list_index in range(4):
        side = list_index >> 1
        direction = list_index & 1
        for edge_index in get_recent_edge_range(window, accounts[side], direction):
            edge = graph.edges[edge_index]
            neighbor = np.uint32(edge.account)
            # Selects instead of branches, because `is_marked` is unpredictable.
            is_marked = has_similar_amount(edge, amount) & (edge.account != accounts[1 - side])
            mark = edge.row + 1 if is_marked else neighbor_marks[neighbor, side, direction]
            neighbor_marks[neighbor, side, direction] = mark * is_set
            if is_set:
                prefetch_edges(graph, window, edge.account if is_marked else accounts[0])


@internal_kernel(forceinline=True)
def _count_four_cycles(
    graph: AdjacencyList,
    second_hop_edges: range,
    amount: float,
    neighbor_marks: np.ndarray,
    closing_direction: int,
) -> int:
    """Count the `second_hop_edges` that end at a neighbor of the sender in `closing_direction`."""
    cycle_count = 0
    for edge_index in second_hop_edges:
        second_edge = graph.edges[edge_index]
        closing_mark = neighbor_marks[
            np.uint32(second_edge.account), Side.SENDER, closing_direction
        ]
        is_cycle = (closing_mark != 0) & has_similar_amount(second_edge, amount)
        cycle_count += is_cycle  # A branch here would often be mispredicted.
    return cycle_count
