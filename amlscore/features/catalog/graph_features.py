"""Declares the features of the transaction graph: flows, motifs and neighbor aggregates."""

from collections.abc import Iterator
from itertools import product

from amlscore.features.catalog.definitions import (
    Direction,
    GraphColumn,
    GraphFeature,
    NeighborStatistic,
    Side,
    get_neighbor_column,
)
from amlscore.features.catalog.feature import SIDES, Feature
from amlscore.features.spec import FeatureSpec, WindowLengths

_BACKWARD_FLOW_COLUMNS = {
    "funding_share": GraphColumn.FUNDING_SHARE,
    "funding_delay": GraphColumn.FUNDING_DELAY,
    "chain_before": GraphColumn.CHAIN_BEFORE,
}
_FORWARD_FLOW_COLUMNS = {
    "onward_share": GraphColumn.ONWARD_SHARE,
    "onward_delay": GraphColumn.ONWARD_DELAY,
    "chain_after": GraphColumn.CHAIN_AFTER,
}
_MOTIF_COLUMNS = {
    "cycle_length": GraphColumn.CYCLE_LENGTH,
    "layers_before": GraphColumn.LAYERS_BEFORE,
    "triangles": GraphColumn.TRIANGLES,
    "bipartite": GraphColumn.BIPARTITE,
    "gathered": GraphColumn.GATHERED,
    "scattered": GraphColumn.SCATTERED,
}
_NEIGHBOR_STATISTICS = {
    "alike": NeighborStatistic.SIMILAR_AMOUNT_COUNT,
    "fan_out": NeighborStatistic.MEAN_FAN_OUT,
    "fan_in": NeighborStatistic.MEAN_FAN_IN,
    "routine": NeighborStatistic.MEAN_REPEAT_PAYMENTS,
}


def iter_graph_features(spec: FeatureSpec) -> Iterator[Feature]:
    lengths = spec.window_lengths
    if not lengths.graph:
        return
    if "amount" in spec.fields:
        yield from _iter_flow_features(lengths, "sender", _BACKWARD_FLOW_COLUMNS)
        if lengths.follow_up:
            yield from _iter_flow_features(lengths, "receiver", _FORWARD_FLOW_COLUMNS)
    yield from _iter_motif_features(lengths)
    yield from _iter_neighbor_features(lengths)


def _iter_flow_features(
    lengths: WindowLengths, party: str, columns: dict[str, GraphColumn]
) -> Iterator[Feature]:
    for name, column in columns.items():
        yield Feature(
            name=name,
            family="Flow",
            side=party,
            definition=GraphFeature(column),
            lookback=lengths.graph + lengths.flow,
        )


def _iter_motif_features(lengths: WindowLengths) -> Iterator[Feature]:
    columns = dict(_MOTIF_COLUMNS)
    if lengths.follow_up:
        columns["layers_after"] = GraphColumn.LAYERS_AFTER
    for name, column in columns.items():
        yield Feature(
            name=name,
            family="Graph shapes",
            definition=GraphFeature(column),
            lookback=lengths.graph + lengths.novelty,
        )


def _iter_neighbor_features(lengths: WindowLengths) -> Iterator[Feature]:
    for side, direction in product(Side, Direction):
        for name, statistic in _NEIGHBOR_STATISTICS.items():
            yield Feature(
                name=f"{SIDES[side]}_{direction.name.lower()}_neighbours_{name}",
                family="Neighbours",
                side=SIDES[side],
                definition=GraphFeature(get_neighbor_column(side, direction, statistic)),
                lookback=lengths.graph + lengths.novelty,
            )
