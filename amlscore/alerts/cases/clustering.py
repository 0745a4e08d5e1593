"""Agglomerative clustering of linked transactions.

Connected components merge unrelated schemes that share an intermediary. Modularity avoids that,
but its resolution depends on the size of the whole graph, so a daily run and a backfill would
group differently. Here two clusters merge if the links between them are strong relative to the
links that each has in total, which depends on those two clusters alone.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.alerts.cases.links import Links, TransactionGraph, build_links

_FLOW_LINK_WEIGHT = 3.0
_VOLUME_PRIOR = 0.5  # Keeps two isolated transactions with one weak link apart.
# The affinity that a merge needs falls from round to round, so that strong links act first. The
# last value repeats; each of those rounds at least halves the number of mergeable clusters.
_MIN_AFFINITY = 0.08
_AFFINITY_SCHEDULE = (*(0.8**step for step in range(12)), *(_MIN_AFFINITY,) * 32)
_MIN_CENTER_FRACTION = 0.75
_MIN_SHARED_PARTY_COUNT = 3
_MIN_SHARED_FRACTION = 0.6
_MAX_MERGE_GAP = timedelta(days=7)


def cluster_transactions(
    graph: TransactionGraph, labels: np.ndarray, max_gap: timedelta
) -> np.ndarray:
    """Return a cluster label for each transaction: the lowest index in its cluster.

    Args:
        graph: The transactions.
        labels: Initial labels in [0, transaction_count). Equal labels are never separated.
        max_gap: The longest time between two linked transactions.
    """
    labels = _merge_by_affinity(labels, build_links(graph, max_gap))
    for merge_clusters in (_merge_by_center, _merge_by_shared_parties):
        labels = merge_clusters(labels, _list_postings(labels, graph), min(max_gap, _MAX_MERGE_GAP))
    lowest = np.full(len(labels), len(labels))
    np.minimum.at(lowest, labels, np.arange(len(labels)))
    return lowest[labels]


def label_components(node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the lowest node index in each node's connected component."""
    labels = np.arange(node_count)
    while (labels[sources] != labels[targets]).any():
        source_labels = labels[sources]
        target_labels = labels[targets]
        np.minimum.at(labels, source_labels, target_labels)
        np.minimum.at(labels, target_labels, source_labels)
        labels = _find_roots(labels)
    return labels


def _merge_by_affinity(labels: np.ndarray, links: Links) -> np.ndarray:
    """Merge each cluster with its best neighbor, in rounds (Boruvka's scheme).

    The affinity of two clusters is the weight between them over the geometric mean of their
    volumes. Flow links add no volume, so a long chain attaches as easily as one transaction.
    """
    count = len(labels)
    degrees = np.bincount(links.sources, links.weights, count)
    degrees += np.bincount(links.targets, links.weights, count)
    weights = links.weights + _FLOW_LINK_WEIGHT * links.flow_weights
    left, right, weights = _contract_links(labels, links.sources, links.targets, weights)
    for min_affinity in _AFFINITY_SCHEDULE:
        volumes = np.bincount(labels, degrees, count) + _VOLUME_PRIOR
        affinities = weights / np.sqrt(volumes[left] * volumes[right])
        selected = np.flatnonzero(affinities >= min_affinity)
        if not len(selected):
            if min_affinity == _MIN_AFFINITY:
                break
            continue
        selected = selected[np.argsort(affinities[selected], kind="stable")]
        best_rank = np.full(count, -1)
        np.maximum.at(best_rank, left[selected], np.arange(len(selected)))
        np.maximum.at(best_rank, right[selected], np.arange(len(selected)))
        best = selected[best_rank[best_rank >= 0]]
        roots = label_components(count, left[best], right[best])
        labels = roots[labels]
        left, right, weights = _contract_links(roots, left, right, weights)
    return labels


def _contract_links(
    labels: np.ndarray, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair of distinct clusters that is linked, and the sum of its `weights`."""
    left = labels[sources]
    right = labels[targets]
    is_between = left != right
    keys = (np.minimum(left, right) * len(labels) + np.maximum(left, right))[is_between]
    keys, pair_indices = np.unique(keys, return_inverse=True)
    left, right = np.divmod(keys, max(len(labels), 1))
    return left, right, np.bincount(pair_indices, weights[is_between])


def _list_postings(labels: np.ndarray, graph: TransactionGraph) -> pl.DataFrame:
    """Return `label`, `timestamp`, `size` (of the cluster), `side` and `party` of each posting."""
    transactions = pl.DataFrame(
        {
            "label": labels,
            "timestamp": graph.timestamps,
            "sender": graph.senders,
            "receiver": graph.receivers,
        }
    )
    return (
        transactions.with_columns(size=pl.len().over("label"))
        .unpivot(index=["label", "timestamp", "size"], variable_name="side", value_name="party")
        .filter(pl.col("party") >= 0)
    )


def _merge_by_center(labels: np.ndarray, postings: pl.DataFrame, max_gap: timedelta) -> np.ndarray:
    """Merge clusters that have the same central party, in the same direction, at the same time.

    Affinity falls with cluster size, so on its own it would cut a large fan into segments.
    Clusters that have no other party merge in either direction.
    """
    keys = ("party", "side")
    is_alone = pl.col("party").min().over("label") == pl.col("party").max().over("label")
    undirected = postings.filter(is_alone).with_columns(side=pl.lit("either"))
    centers = (
        pl.concat([postings, undirected])
        .group_by("label", *keys)
        .agg(
            start=pl.min("timestamp"),
            end=pl.max("timestamp"),
            fraction=pl.len() / pl.first("size"),
        )
        .filter(pl.col("fraction") >= _MIN_CENTER_FRACTION)
        .sort(*keys, "start", "label")
        .with_columns(
            previous_label=pl.col("label").shift().over(keys),
            previous_end=pl.col("end").cum_max().shift().over(keys),
        )
        .filter(pl.col("start") - pl.col("previous_end") <= max_gap)
    )
    pairs = (centers["label"].to_numpy(), centers["previous_label"].to_numpy())
    return label_components(len(labels), *pairs)[labels]


def _merge_by_shared_parties(
    labels: np.ndarray, postings: pl.DataFrame, max_gap: timedelta
) -> np.ndarray:
    """Merge a cluster into a larger one that has most of its parties at the same time.

    Affinity would likewise cut a dense mesh into parts. Each party proposes only its largest
    cluster, which keeps the number of pairs linear.
    """
    pairs = (
        postings.with_columns(
            start=pl.min("timestamp").over("label"), end=pl.max("timestamp").over("label")
        )
        .unique(["label", "party"])
        .sort("size", "label")
        .with_columns(
            pl.last("label", "start", "end").over("party").name.prefix("largest_"),
            party_count=pl.len().over("label"),
        )
        .filter(
            pl.col("start") - pl.col("largest_end") <= max_gap,
            pl.col("largest_start") - pl.col("end") <= max_gap,
        )
        .group_by("label", "largest_label", "party_count")
        .len("shared_count")
        .filter(
            pl.col("shared_count") >= _MIN_SHARED_PARTY_COUNT,
            pl.col("shared_count") >= _MIN_SHARED_FRACTION * pl.col("party_count"),
        )
    )
    roots = label_components(
        len(labels), pairs["label"].to_numpy(), pairs["largest_label"].to_numpy()
    )
    return roots[labels]


def _find_roots(parents: np.ndarray) -> np.ndarray:
    """Resolve a forest of parent indices by pointer jumping."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
