"""The catalog: every feature, in the order of the matrix's columns.

A saved model finds its features by name, so a name must keep its meaning in every later version.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from amlscore.core.errors import InputError
from amlscore.features.catalog.account_features import iter_aggregate_features
from amlscore.features.catalog.definitions import AccountAttribute, ExtraColumn, Side
from amlscore.features.catalog.feature import SIDES, Feature, slugify
from amlscore.features.catalog.graph_features import iter_graph_features
from amlscore.features.catalog.transaction_features import (
    iter_extra_features,
    iter_party_features,
    iter_transaction_features,
)
from amlscore.features.spec import FeatureSpec

__all__ = ["Feature", "build_catalog"]


def build_catalog(spec: FeatureSpec) -> list[Feature]:
    """Return the features in `spec.feature_names`, or without those all that `spec` supports."""
    features: dict[str, Feature] = {}
    for feature in _iter_features(spec):
        name = feature.name
        suffix = 1
        while name in features:  # Users' names can differ only in case or punctuation.
            suffix += 1
            name = f"{feature.name}_{suffix}"
        features[name] = replace(feature, name=name)
    if not spec.feature_names:
        return list(features.values())
    features |= _match_user_features(list(features.values()), spec)
    if missing_names := set(spec.feature_names) - features.keys():
        raise InputError(
            f"The model uses {min(missing_names)}, which this version lacks. Upgrade amlscore."
        )
    return [features[name] for name in spec.feature_names]


def _iter_features(spec: FeatureSpec) -> Iterator[Feature]:
    yield from iter_transaction_features(spec)
    if spec.has_history:
        yield from iter_aggregate_features(spec)
        if {"sender", "receiver"} <= set(spec.fields):
            yield from iter_graph_features(spec)
    for side in Side:
        if SIDES[side] in spec.fields:
            yield from iter_party_features(spec, side)
    yield from iter_extra_features(spec)


def _match_user_features(features: Sequence[Feature], spec: FeatureSpec) -> dict[str, Feature]:
    """Return the extra columns and account attributes under the names in `spec.feature_names`.

    A built-in feature added since the model was saved may have one of those names. A user's column
    always follows the built-in features that can share its name, so both lists are matched from
    the end.
    """
    saved_names = reversed(spec.feature_names or ())
    matches = {}
    for feature in reversed(features):
        match feature.definition:
            case ExtraColumn(index):
                stem = slugify(spec.extras[index].name)
            case AccountAttribute(side, index):
                stem = f"{SIDES[side]}_{slugify(spec.attributes[index].name)}"
            case _:
                continue
        for name in saved_names:
            if stem in (name, re.sub(r"_\d+$", "", name)):
                matches[name] = feature if name == feature.name else replace(feature, name=name)
                break
    return matches
