"""Aggregates over the recent new counterparties of a row's sender and receiver."""

import numpy as np

from amlscore.core.jit.decorators import internal_kernel
from amlscore.features.arrays import NONE
from amlscore.features.catalog.definitions import (
    NEIGHBOR_STATISTIC_COUNT,
    Direction,
    GraphColumn,
    NeighborStatistic,
)
from amlscore.features.graph.adjacency import (
    MAX_SCANNED_EDGES,
    AdjacencyList,
    EdgeWindow,
    get_degree,
    get_recent_edge_range,
    has_similar_amount,
)
from amlscore.features.graph.flow_chains import FlowTable


@internal_kernel(forceinline=True)
def compute_neighbor_features(
    graph: AdjacencyList,
    flows: FlowTable,
    window: EdgeWindow,
    row: int,
    values: np.ndarray,
) -> bool:
    """Write the neighbor columns of `values`. Return whether an edge list was truncated."""
    accounts = (graph.sender[row], graph.receiver[row])
    amount = flows.amount[row]
    is_truncated = False
    for list_index in range(4):  # 2 * side + direction
        account = accounts[list_index >> 1]
        if account == NONE:
            continue
        direction = list_index & 1
        first_column = GraphColumn.NEIGHBORS + list_index * NEIGHBOR_STATISTIC_COUNT
        is_truncated |= get_degree(window, account, direction) > MAX_SCANNED_EDGES
        neighbor_count = similar_count = fan_out = fan_in = repeat_payments = 0
        for edge_index in get_recent_edge_range(window, account, direction):
            edge = graph.edges[edge_index]
            if edge.row == row:
                continue
            neighbor_count += 1
            similar_count += has_similar_amount(edge, amount)
            fan_out += get_degree(window, edge.account, Direction.OUT.value)
            fan_in += get_degree(window, edge.account, Direction.IN.value)
            repeat_payments += window.repeat_payment_counts[np.uint32(edge.account)]
        statistics = values[first_column:]
        statistics[NeighborStatistic.SIMILAR_AMOUNT_COUNT] = similar_count
        if neighbor_count:
            statistics[NeighborStatistic.MEAN_FAN_OUT] = fan_out / neighbor_count
            statistics[NeighborStatistic.MEAN_FAN_IN] = fan_in / neighbor_count
            statistics[NeighborStatistic.MEAN_REPEAT_PAYMENTS] = repeat_payments / neighbor_count
    return is_truncated
