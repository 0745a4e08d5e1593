"""The graph of one time partition, and the flow, path, motif and neighbor features of its rows.

The work for a row is bounded, whatever the degree of a hub. The bounds follow time and row order,
so a search is truncated in the same way in every run.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import internal_kernel, kernel
from amlscore.core.resources import get_thread_count
from amlscore.features.aggregates.shard_task import PostingLayout, ShardResult
from amlscore.features.arrays import NONE
from amlscore.features.calculator import FeatureCalculator, RowChunk
from amlscore.features.catalog.definitions import (
    ACCOUNT,
    GRAPH_COLUMN_COUNT,
    GraphColumn,
    GraphFeature,
)
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.partitioning import TimePartition
from amlscore.features.graph.adjacency import (
    AdjacencyList,
    EdgeWindow,
    advance_edge_window,
    build_adjacency_list,
    create_edge_window,
    is_hub,
    prefetch_edges,
)
from amlscore.features.graph.cycles import (
    PathSearchState,
    compute_path_features,
    create_path_search_state,
)
from amlscore.features.graph.flow_chains import (
    FlowFlag,
    FlowTable,
    build_flow_table,
    compute_flow_features,
)
from amlscore.features.graph.motifs import compute_motif_features, create_neighbor_marks
from amlscore.features.graph.neighbor_aggregates import compute_neighbor_features
from amlscore.features.spec import WindowLengths

_PREFETCH_DISTANCE = 2  # target rows
_PATH_COLUMNS = range(GraphColumn.CYCLE_LENGTH, GraphColumn.TRIANGLES)
_MOTIF_COLUMNS = range(GraphColumn.TRIANGLES, GraphColumn.NEIGHBORS)
_NEIGHBOR_COLUMNS = range(GraphColumn.NEIGHBORS, GRAPH_COLUMN_COUNT)


class _GraphRequest(NamedTuple):
    column_pairs: np.ndarray  # (pair, 2): a graph column, and its column in the matrix
    needs_paths: bool
    needs_motifs: bool
    needs_neighbors: bool


class _SearchState(NamedTuple):
    window: EdgeWindow
    paths: PathSearchState
    neighbor_marks: np.ndarray
    values: np.ndarray  # the graph columns of the current row


class PartitionGraph:
    """The immutable arrays that all searches in a partition share."""

    def __init__(
        self, history: EncodedTransactions, partition: TimePartition, flow_links: list[np.ndarray]
    ) -> None:
        """`flow_links` has the FLOW_LINK array of each account shard."""
        self.start_row = partition.graph_start_row
        self.window_lengths = history.spec.window_lengths
        self.account_count = history.entity_counts[ACCOUNT]
        columns = ["time", "amount", "sender", "receiver"]
        frame = history.table.read(columns, self.start_row, partition.stop_row)
        times, amounts, senders, receivers = (column.to_numpy() for column in frame)
        row_offset = self.start_row - partition.start_row
        follow_up = self.window_lengths.follow_up
        self.flows = build_flow_table(times, amounts, flow_links, row_offset, follow_up)
        self.adjacency = build_adjacency_list(senders, receivers, self.flows, self.account_count)


class GraphSearcher:
    """The search state of one thread. Across all calls, row indices must not decrease."""

    def __init__(self, graph: PartitionGraph) -> None:
        self._graph = graph
        self._state = _SearchState(
            window=create_edge_window(graph.adjacency),
            paths=create_path_search_state(graph.account_count),
            neighbor_marks=create_neighbor_marks(graph.account_count),
            values=np.empty(GRAPH_COLUMN_COUNT, np.float32),
        )

    def fill_matrix(
        self, row_indices: np.ndarray, columns: Mapping[int, int], matrix: np.ndarray
    ) -> int:
        """Write the graph columns that `columns` maps to `matrix` columns, for each row.

        Returns the number of rows with a truncated search.
        """
        request = _GraphRequest(
            column_pairs=np.array(list(columns.items()), np.int64),
            needs_paths=any(column in _PATH_COLUMNS for column in columns),
            needs_motifs=any(column in _MOTIF_COLUMNS for column in columns),
            needs_neighbors=any(column in _NEIGHBOR_COLUMNS for column in columns),
        )
        graph = self._graph
        rows = row_indices - graph.start_row
        return _fill_graph_features(
            graph.adjacency, graph.flows, graph.window_lengths, self._state, rows, request, matrix
        )


class GraphFeatureCalculator(FeatureCalculator[GraphFeature]):
    definition_type = GraphFeature

    def get_posting_layouts(self) -> Mapping[str, PostingLayout]:
        """The account shards compute the flow links, even if they compute no aggregate."""
        return {ACCOUNT: PostingLayout({})}

    def start_partition(
        self, partition: TimePartition, shard_results: Sequence[ShardResult]
    ) -> None:
        flow_links = [result.flow_links for result in shard_results]
        graph = PartitionGraph(self.history, partition, flow_links)
        self._searchers = [GraphSearcher(graph) for _ in range(get_thread_count())]

    def fill_chunk(self, chunk: RowChunk) -> int:
        columns = {int(definition.column): column for definition, column in self.columns.items()}
        searcher = self._searchers[chunk.thread_index]
        return searcher.fill_matrix(chunk.row_indices, columns, chunk.matrix)


@kernel
def _fill_graph_features(
    graph: AdjacencyList,
    flows: FlowTable,
    lengths: WindowLengths,
    state: _SearchState,
    rows: np.ndarray,
    request: _GraphRequest,
    matrix: np.ndarray,
) -> int:
    window, paths, neighbor_marks, values = state
    truncated_count = 0
    for target_index in range(len(rows)):
        row = rows[target_index]
        time = flows.time[row]
        advance_edge_window(graph, flows, window, time - lengths.graph, time + lengths.follow_up)
        for column in range(GRAPH_COLUMN_COUNT):
            values[column] = np.nan
        compute_flow_features(flows, row, lengths, values)
        is_truncated = flows.flags[row] & FlowFlag.TRUNCATED.value != 0

        prefetch_row = rows[min(target_index + _PREFETCH_DISTANCE, len(rows) - 1)]
        if not _has_hub_party(graph, window, prefetch_row):
            prefetch_edges(graph, window, max(graph.sender[prefetch_row], 0))
            prefetch_edges(graph, window, max(graph.receiver[prefetch_row], 0))

        if _has_hub_party(graph, window, row):
            is_truncated = True
        else:
            if request.needs_neighbors:
                is_truncated |= compute_neighbor_features(graph, flows, window, row, values)
            sender = graph.sender[row]
            receiver = graph.receiver[row]
            has_two_accounts = sender != NONE and receiver != NONE and sender != receiver
            if request.needs_motifs and has_two_accounts:
                compute_motif_features(graph, flows, window, neighbor_marks, row, values)
            if request.needs_paths and has_two_accounts:
                is_truncated |= compute_path_features(graph, flows, window, paths, row, values)
        truncated_count += is_truncated
        column_pairs = request.column_pairs
        for index in range(len(column_pairs)):
            matrix[target_index, column_pairs[index, 1]] = values[column_pairs[index, 0]]
    return truncated_count


@internal_kernel(forceinline=True)
def _has_hub_party(graph: AdjacencyList, window: EdgeWindow, row: int) -> bool:
    sender = graph.sender[row]
    receiver = graph.receiver[row]
    if sender != NONE and is_hub(window, sender):
        return True
    return receiver != NONE and is_hub(window, receiver)
