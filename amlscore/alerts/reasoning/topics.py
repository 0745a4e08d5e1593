"""Choose what an alert's reasons are about, from the SHAP values of its top transaction.

SHAP values only rank the topics. No sentence states a feature's value, which may be scaled,
truncated or about the other party.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from amlscore.features.catalog.feature import Feature


class TopicKind(Enum):
    AMOUNT = auto()
    ATTRIBUTE = auto()
    CASE = auto()
    COLUMN = auto()
    CONFIRMED = auto()
    COUNTERPARTIES = auto()
    CROSS_BORDER = auto()
    FLOW = auto()
    IDENTIFIER = auto()
    INACTIVITY = auto()
    NEAR_THRESHOLD = auto()
    PAIR = auto()
    ROUND_AMOUNTS = auto()
    TYPE = auto()
    VOLUME = auto()


class Topic(NamedTuple):
    kind: TopicKind
    is_reversed: bool = False  # About the direction opposite to the top transaction's.
    name: str = ""  # The user's column, or the feature of an attribute or identifier.


# The order in which topics are tried after those that raise the score, or without a model.
DEFAULT_TOPICS = (
    Topic(TopicKind.NEAR_THRESHOLD),
    Topic(TopicKind.FLOW),
    Topic(TopicKind.CASE),
    Topic(TopicKind.COUNTERPARTIES),
    Topic(TopicKind.AMOUNT),
    Topic(TopicKind.VOLUME),
    Topic(TopicKind.VOLUME, is_reversed=True),
    Topic(TopicKind.PAIR),
)
_KIND_BY_FAMILY = {
    "Account attributes": TopicKind.ATTRIBUTE,
    "Amounts": TopicKind.AMOUNT,
    "Counterparties": TopicKind.COUNTERPARTIES,
    "Countries and currencies": TopicKind.CROSS_BORDER,
    "Customer": TopicKind.VOLUME,
    "Earlier cases": TopicKind.CONFIRMED,
    "Flow": TopicKind.FLOW,
    "Graph shapes": TopicKind.CASE,
    "Neighbours": TopicKind.CASE,
    "Pair": TopicKind.PAIR,
    "Payment": TopicKind.AMOUNT,
    "Shared identifiers": TopicKind.IDENTIFIER,
    "Structuring": TopicKind.NEAR_THRESHOLD,
    "Timing": TopicKind.INACTIVITY,
    "Transaction types": TopicKind.TYPE,
    "Volume": TopicKind.VOLUME,
}
# Features whose topic differs from their family's.
_KIND_BY_NAME = {
    r"roundness": TopicKind.ROUND_AMOUNTS,
    r"type_code": TopicKind.TYPE,
    r"cross_border|(sender|receiver)_country": TopicKind.CROSS_BORDER,
    r"\w+_customer_(in|out)_counterparties_\w+": TopicKind.COUNTERPARTIES,
    r"\w+_new_counterparty_gap_\w+|\w+_neighbours_alike": TopicKind.COUNTERPARTIES,
    r"\w+_burst_\w+": TopicKind.VOLUME,
    r"chain_(before|after)": TopicKind.CASE,
}
_DIRECTION = re.compile(r"(?:sender|receiver)_(?:customer_)?(in|out)_")
_DIRECTIONAL_KINDS = {
    TopicKind.COUNTERPARTIES,
    TopicKind.CROSS_BORDER,
    TopicKind.NEAR_THRESHOLD,
    TopicKind.VOLUME,
}
# These hold for both parties of a transaction, whichever side the feature describes.
_SYMMETRIC_KINDS = {TopicKind.AMOUNT, TopicKind.FLOW, TopicKind.PAIR, TopicKind.NEAR_THRESHOLD}


def get_topic(feature: Feature, side: str) -> Topic:
    """Return the topic that `feature` suggests for the party on `side`: sender or receiver."""
    if feature.source:
        return Topic(TopicKind.COLUMN, name=feature.source)
    kinds = (kind for name, kind in _KIND_BY_NAME.items() if re.fullmatch(name, feature.name))
    kind = next(kinds, _KIND_BY_FAMILY.get(feature.family, TopicKind.AMOUNT))
    if feature.side not in (side, "both"):
        return Topic(kind if kind in _SYMMETRIC_KINDS else TopicKind.CASE)
    if kind in (TopicKind.ATTRIBUTE, TopicKind.IDENTIFIER):
        return Topic(kind, name=feature.name)
    direction = _DIRECTION.match(feature.name)
    if direction and kind in _DIRECTIONAL_KINDS:
        return Topic(kind, is_reversed=(direction[1] == "out") != (side == "sender"))
    return Topic(kind)


def rank_topics(
    shap_values: np.ndarray, features: Sequence[Feature], side: str
) -> list[list[Topic]]:
    """Return the topics that raise each row's score, strongest first.

    Args:
        shap_values: Contributions in log-odds, with shape (row_count, len(features)).
        features: The feature of each column.
        side: The subject's side in these rows: sender or receiver.
    """
    columns: dict[Topic, list[int]] = {}
    for column, feature in enumerate(features):
        columns.setdefault(get_topic(feature, side), []).append(column)
    topics = list(columns)
    totals = np.column_stack([shap_values[:, group].sum(axis=1) for group in columns.values()])
    orders = np.argsort(-totals, axis=1, kind="stable").tolist()
    counts = (totals > 0).sum(axis=1).tolist()
    return [
        [topics[index] for index in order[:count]]
        for order, count in zip(orders, counts, strict=True)
    ]
