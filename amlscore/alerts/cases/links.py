"""Weighted links between transactions that share a party.

Each posting is linked to a fixed number of later postings of its party, so the link count is
linear in the transaction count, also for a party with millions of them.
"""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

# A flow link joins a receipt to a later payment of nearly the same amount.
MAX_FLOW_DELAY = timedelta(days=10)
MIN_FLOW_RATIO = 0.88
MAX_FLOW_RATIO = 1.01

_DAY = np.timedelta64(1, "D")
_NEIGHBOR_COUNT = 4
_FLOW_DECAY_DAYS = 7.0
_TIME_DECAY_DAYS = 12.0
# Indexed by (earlier posting is outgoing, later posting is outgoing). A payment followed by a
# receipt is weak evidence, since money cannot flow that way through the party.
_DIRECTION_WEIGHTS = np.array([[1.0, 0.5], [0.05, 1.0]])
# The fraction of a link's weight that depends on similar amounts, and their log-ratio scale.
_AMOUNT_FRACTION = 0.4
_AMOUNT_SCALE = 0.3
# A flow link explains both of its postings, which then say little about the party's other ones.
# This keeps schemes apart that share an intermediary.
_FLOW_DISCOUNT = 0.9
_MIN_AMOUNT = 1e-12


class TransactionGraph(NamedTuple):
    """Transactions as arrays of shape (transaction_count,)."""

    timestamps: np.ndarray  # datetime64
    amounts: np.ndarray  # Absolute values; NaN if unknown.
    senders: np.ndarray  # Party codes; -1 for a side that links nothing.
    receivers: np.ndarray


class Links(NamedTuple):
    """Links as arrays of shape (link_count,). Both weights are in [0, 1]."""

    sources: np.ndarray  # Transaction indices.
    targets: np.ndarray
    weights: np.ndarray  # Similarity in time, direction and amount.
    flow_weights: np.ndarray  # Positive if the target passes on the source's money.


def build_links(graph: TransactionGraph, max_gap: timedelta) -> Links:
    """Link the transactions of `graph` that share a party and are at most `max_gap` apart."""
    transaction_count = len(graph.timestamps)
    indices = np.tile(np.arange(transaction_count, dtype=np.int32), 2)
    parties = np.concatenate([graph.receivers, graph.senders])
    is_outgoing = np.repeat(np.array([0, 1], np.int8), transaction_count)
    # Receipts precede payments of the same timestamp, so that flows are found in date-only data.
    order = np.lexsort((is_outgoing, graph.timestamps[indices], parties))
    order = order[parties[order] >= 0]
    indices = indices[order]
    is_outgoing = is_outgoing[order]
    timestamps = graph.timestamps[indices]
    earlier, later = _pair_postings(parties[order], indices, timestamps, max_gap)

    delay_days = ((timestamps[later] - timestamps[earlier]) / _DAY).astype(np.float32)
    log_amounts = np.log(np.maximum(graph.amounts, _MIN_AMOUNT)).astype(np.float32)[indices]
    log_ratios = log_amounts[later] - log_amounts[earlier]
    is_flow = (
        (is_outgoing[earlier] < is_outgoing[later])
        & (delay_days <= MAX_FLOW_DELAY.days)
        & (log_ratios >= np.log(MIN_FLOW_RATIO))
        & (log_ratios <= np.log(MAX_FLOW_RATIO))
    )
    flow_weights = np.exp(-delay_days / _FLOW_DECAY_DAYS) * is_flow
    best_flow = np.zeros(len(indices), np.float32)
    np.maximum.at(best_flow, earlier[is_flow], flow_weights[is_flow])
    np.maximum.at(best_flow, later[is_flow], flow_weights[is_flow])
    flow_weights *= (flow_weights == best_flow[earlier]) & (flow_weights == best_flow[later])

    similarity = np.nan_to_num(np.exp(-np.abs(log_ratios) / _AMOUNT_SCALE))
    unexplained = 1 - _FLOW_DISCOUNT * best_flow
    weights = np.exp(-delay_days / _TIME_DECAY_DAYS)
    weights *= _DIRECTION_WEIGHTS[is_outgoing[earlier], is_outgoing[later]]
    weights *= 1 - _AMOUNT_FRACTION * (1 - similarity)
    weights *= unexplained[earlier] * unexplained[later]
    return Links(indices[earlier], indices[later], weights, flow_weights)


def _pair_postings(
    parties: np.ndarray, indices: np.ndarray, timestamps: np.ndarray, max_gap: timedelta
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of each posting and its next postings, sorted by party and time."""
    earlier = []
    later = []
    for distance in range(1, _NEIGHBOR_COUNT + 1):
        is_pair = (
            (parties[distance:] == parties[:-distance])
            & (indices[distance:] != indices[:-distance])
            & (timestamps[distance:] - timestamps[:-distance] <= np.timedelta64(max_gap))
        )
        offsets = np.flatnonzero(is_pair).astype(np.int32)
        earlier.append(offsets)
        later.append(offsets + distance)
    return np.concatenate(earlier), np.concatenate(later)
