"""Declares the rolling aggregates of accounts, customers and identifiers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from amlscore.core.time_units import DAY, HOUR
from amlscore.features.catalog.definitions import (
    ACCOUNT,
    COUNTED_TYPE_COUNT,
    CUSTOMER,
    Accumulator,
    AggregateKey,
    Direction,
    KeyedRollingAggregate,
    PostingAggregate,
    RollingAggregate,
    RollingMax,
    Side,
    Statistic,
    Window,
)
from amlscore.features.catalog.feature import SIDES, Feature, format_window_suffix, slugify
from amlscore.features.spec import FeatureSpec


def iter_aggregate_features(spec: FeatureSpec) -> Iterator[Feature]:
    """The features of one entity type and side are consecutive, as `PostingLayout` requires."""
    sides = [side for side in Side if SIDES[side] in spec.fields]
    for side, direction in product(sides, Direction):
        yield from _iter_account_features(_AggregateBuilder(spec, ACCOUNT, side, direction))
    if spec.has_customers:
        for side, direction in product(sides, Direction):
            yield from _iter_customer_features(_AggregateBuilder(spec, CUSTOMER, side, direction))
    for name in spec.identifiers:
        yield from _iter_identifier_features(spec, name)


def _list_windows(spec: FeatureSpec, *lengths: int) -> list[Window]:
    """Return windows of the `lengths` that suit the data, followed by the follow-up window.

    A length of 0 is omitted, and so is one under a day if the data has only dates.
    """
    lookback = spec.window_lengths.lookback
    min_length = min(DAY, lookback) if spec.dates_only else 0
    clipped_lengths = sorted({min(length, lookback) for length in lengths if length > 0})
    windows = [Window(length) for length in clipped_lengths if length >= min_length]
    if spec.follow_up:
        windows.append(Window(0, spec.window_lengths.follow_up))
    return windows


@dataclass(frozen=True)
class _AggregateBuilder:
    """Builds the features of the postings that one party has in one direction."""

    spec: FeatureSpec
    entity_type: str
    side: Side
    direction: Direction

    @property
    def is_same_direction(self) -> bool:
        """Whether the row's own posting is among those that are aggregated."""
        return self.side == self.direction

    @property
    def full_window(self) -> Window:
        return Window(self.spec.window_lengths.lookback)

    def list_windows(self, *lengths: int, same_direction_length: int = 0) -> list[Window]:
        """`same_direction_length` is a window that is useful only in the row's own direction."""
        if self.is_same_direction:
            return _list_windows(self.spec, same_direction_length, *lengths)
        return _list_windows(self.spec, *lengths)

    def define_rolling(
        self,
        window: Window,
        accumulator: Accumulator = Accumulator.COUNT,
        statistic: Statistic = Statistic.TOTAL,
    ) -> RollingAggregate:
        return RollingAggregate(
            self.entity_type, self.side, self.direction, window, accumulator, statistic
        )

    def define_keyed(
        self,
        window: Window,
        key: AggregateKey,
        accumulator: Accumulator = Accumulator.COUNT,
        statistic: Statistic = Statistic.TOTAL,
    ) -> KeyedRollingAggregate:
        return KeyedRollingAggregate(
            self.entity_type, self.side, self.direction, window, key, accumulator, statistic
        )

    def build_feature(self, name: str, family: str, definition: PostingAggregate) -> Feature:
        party = SIDES[self.side]
        prefix = f"{party}_customer" if self.entity_type == CUSTOMER else party
        suffix = format_window_suffix(definition.window)
        return Feature(
            name=f"{prefix}_{self.direction.name.lower()}_{name}_{suffix}",
            family=family,
            side=party,
            definition=definition,
            lookback=self._compute_lookback(definition),
        )

    def _compute_lookback(self, definition: PostingAggregate) -> int:
        """A flag depends on rows before its posting, which lengthens the lookback."""
        lengths = self.spec.window_lengths
        match definition:
            case RollingAggregate(reference_window=Window(lookback)):
                return lookback
            case RollingAggregate(
                accumulator=Accumulator.NEW_COUNTERPARTY | Accumulator.REPEAT_COUNTERPARTY
            ):
                return definition.window.lookback + lengths.novelty
            case RollingAggregate(accumulator=Accumulator.PASS_THROUGH):
                return definition.window.lookback + lengths.flow
        return definition.window.lookback


def _iter_account_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    spec = builder.spec
    yield from _iter_volume_features(builder)
    yield from _iter_counterparty_features(builder)
    if len(spec.types) > 1:
        yield from _iter_type_features(builder)
    yield from _iter_timing_features(builder)
    if "amount" in spec.fields:
        yield from _iter_amount_features(builder)
        if builder.direction == Direction.OUT:
            yield from _iter_flow_features(builder)
    if spec.reporting_thresholds:
        yield from _iter_structuring_features(builder)
    yield from _iter_country_and_currency_features(builder)
    if builder.side == Side.SENDER and "receiver" in spec.fields:
        yield from _iter_pair_features(builder)


def _iter_volume_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    lengths = builder.spec.window_lengths
    for window in builder.list_windows(
        DAY, 7 * DAY, lengths.recent, lengths.lookback, same_direction_length=HOUR
    ):
        definition = builder.define_rolling(window)
        yield builder.build_feature("count", "Volume", definition)
        if "amount" in builder.spec.fields:
            definition = builder.define_rolling(window, Accumulator.SUM)
            yield builder.build_feature("sum", "Volume", definition)


def _iter_counterparty_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    lengths = builder.spec.window_lengths
    family = "Counterparties"
    for window in builder.list_windows(
        7 * DAY, lengths.recent, lengths.lookback, same_direction_length=DAY
    ):
        definition = builder.define_rolling(window, Accumulator.DISTINCT)
        yield builder.build_feature("counterparties", family, definition)
    for window in builder.list_windows(lengths.flow, lengths.recent):
        definition = builder.define_rolling(window, Accumulator.NEW_COUNTERPARTY)
        yield builder.build_feature("new_counterparties", family, definition)
    for window in builder.list_windows(lengths.recent):
        definition = builder.define_rolling(window, Accumulator.REPEAT_COUNTERPARTY)
        yield builder.build_feature("repeats", family, definition)
    window = builder.full_window
    definition = builder.define_rolling(window, Accumulator.DISTINCT, Statistic.PER_COUNTERPARTY)
    yield builder.build_feature("per_counterparty", family, definition)
    if builder.spec.has_external_parties:
        definition = builder.define_rolling(window, Accumulator.EXTERNAL)
        yield builder.build_feature("outside", family, definition)


def _iter_type_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    family = "Transaction types"
    lookback = builder.spec.window_lengths.lookback
    for window in builder.list_windows(lookback, same_direction_length=7 * DAY):
        type_count = builder.define_rolling(window, Accumulator.TYPE_COUNT)
        for type_code, type_name in enumerate(builder.spec.types[:COUNTED_TYPE_COUNT]):
            definition = replace(type_count, type_code=type_code)
            yield builder.build_feature(f"type_{slugify(type_name)}", family, definition)
    gap = builder.define_keyed(Window(lookback), AggregateKey.TYPE, statistic=Statistic.DAYS_SINCE)
    yield builder.build_feature("same_type_gap", family, gap)


def _iter_timing_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    lengths = builder.spec.window_lengths
    family = "Timing"
    definition = builder.define_rolling(builder.full_window, statistic=Statistic.DAYS_SINCE)
    yield builder.build_feature("gap", family, definition)
    if not lengths.recent:
        return
    definition = builder.define_rolling(
        Window(lengths.recent), Accumulator.NEW_COUNTERPARTY, Statistic.DAYS_SINCE
    )
    yield builder.build_feature("new_counterparty_gap", family, definition)
    definition = builder.define_rolling(Window(lengths.flow), statistic=Statistic.WINDOW_FRACTION)
    definition = replace(definition, reference_window=builder.full_window)
    yield builder.build_feature("burst", family, definition)


def _iter_amount_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    lengths = builder.spec.window_lengths
    family = "Amounts"
    for window in builder.list_windows(7 * DAY, lengths.lookback):
        definition = builder.define_rolling(window, Accumulator.SUM, Statistic.RATIO_TO_MEAN)
        yield builder.build_feature("to_mean", family, definition)
    definition = builder.define_rolling(builder.full_window, Accumulator.LOG_SUM, Statistic.LOG_STD)
    yield builder.build_feature("spread", family, definition)
    definition = builder.define_rolling(builder.full_window, Accumulator.LOG_SUM, Statistic.Z_SCORE)
    yield builder.build_feature("deviation", family, definition)
    for window in builder.list_windows(lengths.recent):
        maximum = RollingMax(builder.entity_type, builder.side, builder.direction, window)
        yield builder.build_feature("largest", family, maximum)


def _iter_flow_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    lengths = builder.spec.window_lengths
    for window in builder.list_windows(lengths.flow, lengths.recent):
        definition = builder.define_rolling(window, Accumulator.PASS_THROUGH)
        yield builder.build_feature("passed_on", "Flow", definition)
        definition = builder.define_rolling(window, Accumulator.SUM, Statistic.OUT_IN_RATIO)
        yield builder.build_feature("balance", "Flow", definition)


def _iter_structuring_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    for window in builder.list_windows(7 * DAY, builder.spec.window_lengths.lookback):
        definition = builder.define_rolling(window, Accumulator.NEAR_THRESHOLD)
        yield builder.build_feature("just_under", "Structuring", definition)


def _iter_country_and_currency_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    family = "Countries and currencies"
    window = builder.full_window
    if len(builder.spec.currencies) > 1 and builder.is_same_direction:
        definition = builder.define_keyed(window, AggregateKey.CURRENCY)
        yield builder.build_feature("same_currency", family, definition)
    if not builder.spec.countries:
        return
    cross_border_count = builder.define_rolling(window, Accumulator.CROSS_BORDER)
    yield builder.build_feature("abroad", family, cross_border_count)
    if builder.is_same_direction:
        definition = builder.define_keyed(window, AggregateKey.COUNTRY)
        yield builder.build_feature("same_country", family, definition)


def _iter_pair_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    key = AggregateKey.COUNTERPARTY
    for window in builder.list_windows(builder.spec.window_lengths.lookback):
        definition = builder.define_keyed(window, key)
        yield builder.build_feature("pair_count", "Pair", definition)
    definition = builder.define_keyed(builder.full_window, key, statistic=Statistic.DAYS_SINCE)
    yield builder.build_feature("pair_gap", "Pair", definition)
    if "amount" in builder.spec.fields:
        definition = builder.define_keyed(builder.full_window, key, Accumulator.SUM)
        yield builder.build_feature("pair_sum", "Pair", definition)


def _iter_customer_features(builder: _AggregateBuilder) -> Iterator[Feature]:
    family = "Customer"
    for window in builder.list_windows(7 * DAY, builder.spec.window_lengths.lookback):
        definition = builder.define_rolling(window)
        yield builder.build_feature("count", family, definition)
        definition = builder.define_rolling(window, Accumulator.SUM)
        yield builder.build_feature("sum", family, definition)
        definition = builder.define_rolling(window, Accumulator.DISTINCT)
        yield builder.build_feature("counterparties", family, definition)


def _iter_identifier_features(spec: FeatureSpec, name: str) -> Iterator[Feature]:
    for window in _list_windows(spec, DAY, spec.window_lengths.recent):
        yield Feature(
            name=f"{slugify(name)}_accounts_{format_window_suffix(window)}",
            family="Shared identifiers",
            side="sender",
            definition=RollingAggregate(
                f"identifier:{name}", Side.SENDER, Direction.OUT, window, Accumulator.DISTINCT
            ),
            lookback=window.lookback,
        )
