"""Declares the features of a transaction's own fields, and those looked up for its parties."""

from collections.abc import Iterator
from dataclasses import replace

from amlscore.core.time_units import DAY
from amlscore.features.catalog.definitions import (
    AccountAttribute,
    DayTotal,
    ExtraColumn,
    PriorCaseCount,
    Side,
    TransactionField,
)
from amlscore.features.catalog.feature import SIDES, Feature, slugify
from amlscore.features.spec import FeatureSpec


def iter_transaction_features(spec: FeatureSpec) -> Iterator[Feature]:
    if "amount" in spec.fields:
        yield _build_field_feature("size")
        yield _build_field_feature("roundness")
    for name, categories in (("type_code", spec.types), ("currency_code", spec.currencies)):
        if len(categories) > 1:
            yield replace(_build_field_feature(name), categories=categories, categorical=True)
    if "timestamp" in spec.fields:
        yield replace(_build_field_feature("weekday"), calendar=True)
        if not spec.dates_only:
            yield replace(_build_field_feature("hour"), calendar=True)
    if spec.reporting_thresholds:
        yield _build_field_feature("threshold_share", family="Structuring")
    if spec.has_customers:
        yield _build_field_feature("same_customer")
    if spec.countries:
        yield _build_field_feature("cross_border")


def iter_party_features(spec: FeatureSpec, side: Side) -> Iterator[Feature]:
    party = SIDES[side]
    if spec.reporting_thresholds and spec.has_history:
        for name, is_crossing_flag in (("day_total", False), ("day_crossing", True)):
            yield Feature(
                name=f"{party}_{name}",
                family="Structuring",
                side=party,
                definition=DayTotal(side, is_crossing_flag),
                lookback=DAY,
            )
    if spec.uses_cases:
        yield Feature(
            name=f"{party}_confirmed",
            family="Earlier cases",
            side=party,
            definition=PriorCaseCount(side),
            lookback=spec.window_lengths.lookback,
        )
    if spec.countries:
        feature = _build_field_feature(f"{party}_country", family="Account attributes")
        yield replace(feature, side=party, categories=spec.countries, categorical=True)
    for index, column in enumerate(spec.attributes):
        yield Feature(
            name=f"{party}_{slugify(column.name)}",
            family="Account attributes",
            side=party,
            definition=AccountAttribute(side, index),
            categories=column.categories or (),
            categorical=column.categories is not None,
        )


def iter_extra_features(spec: FeatureSpec) -> Iterator[Feature]:
    for index, column in enumerate(spec.extras):
        yield Feature(
            name=slugify(column.name),
            family=f"Column {column.name}",
            definition=ExtraColumn(index),
            categories=column.categories or (),
            categorical=column.categories is not None,
            source=column.name,
        )


def _build_field_feature(name: str, family: str = "Payment") -> Feature:
    return Feature(name=name, family=family, definition=TransactionField(name))
