"""What each feature computes. The catalog creates definitions, and calculators evaluate them.

A transaction has two postings: one OUT of its sender, and one IN to its receiver. A posting belongs
to an entity: the account, its customer, or an identifier such as a device.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

# Entity types. That of an identifier is the name of its column, `identifier:NAME`.
ACCOUNT = "account"
CUSTOMER = "customer"

COUNTED_TYPE_COUNT = 6  # how many of the most frequent transaction types have their own counts


class Direction(IntEnum):
    OUT = 0
    IN = 1


class Side(IntEnum):
    """A party of a transaction. Its value equals the direction of that party's posting."""

    SENDER = 0
    RECEIVER = 1


class Accumulator(IntEnum):
    """An integer total over a window's postings in one direction."""

    COUNT = 0
    SUM = 1
    LOG_SUM = 2
    LOG_SQUARE_SUM = 3
    DISTINCT = 4  # counterparties
    # Each of these counts the postings in whose `flags` the bit of that index is set.
    EXTERNAL = 5
    NEW_COUNTERPARTY = 6
    REPEAT_COUNTERPARTY = 7
    NEAR_THRESHOLD = 8
    PASS_THROUGH = 9
    CROSS_BORDER = 10
    # The first of COUNTED_TYPE_COUNT accumulators, one for each type code.
    TYPE_COUNT = 11


class Statistic(IntEnum):
    """A function of a window's accumulators."""

    TOTAL = 0
    DAYS_SINCE = 1  # the latest earlier posting that the accumulator counts
    RATIO_TO_MEAN = 2  # the row's amount, over the mean of the other postings
    LOG_STD = 3  # the standard deviation of the other postings' log2 amounts
    Z_SCORE = 4  # of the row's log amount among the other postings
    OUT_IN_RATIO = 5
    WINDOW_FRACTION = 6  # the total, over the total in `reference_window`
    PER_COUNTERPARTY = 7  # postings with a counterparty, over distinct counterparties


class AggregateKey(IntEnum):
    """The value that the postings of a keyed aggregate have in common with the row."""

    COUNTERPARTY = 0
    TYPE = 1
    CURRENCY = 2
    COUNTRY = 3


class GraphColumn(IntEnum):
    """An index into the values that the graph kernel computes for one row."""

    FUNDING_SHARE = 0
    FUNDING_DELAY = 1
    CHAIN_BEFORE = 2
    ONWARD_SHARE = 3
    ONWARD_DELAY = 4
    CHAIN_AFTER = 5
    CYCLE_LENGTH = 6
    LAYERS_BEFORE = 7
    LAYERS_AFTER = 8
    TRIANGLES = 9
    BIPARTITE = 10
    GATHERED = 11
    SCATTERED = 12
    NEIGHBORS = 13  # the first of the columns of `get_neighbor_column`


class NeighborStatistic(IntEnum):
    """A summary of a party's new counterparties in one direction."""

    SIMILAR_AMOUNT_COUNT = 0
    MEAN_FAN_OUT = 1
    MEAN_FAN_IN = 2
    MEAN_REPEAT_PAYMENTS = 3


NEIGHBOR_STATISTIC_COUNT = len(NeighborStatistic)
GRAPH_COLUMN_COUNT = GraphColumn.NEIGHBORS + len(Side) * len(Direction) * NEIGHBOR_STATISTIC_COUNT


def get_neighbor_column(side: Side, direction: Direction, statistic: NeighborStatistic) -> int:
    return GraphColumn.NEIGHBORS + (2 * side + direction) * NEIGHBOR_STATISTIC_COUNT + statistic


class Window(NamedTuple):
    """For a row at time t, the interval (t - lookback, t + lookahead], in microseconds."""

    lookback: int
    lookahead: int = 0


@dataclass(frozen=True)
class FeatureDefinition:
    """The base class. Each subclass is evaluated by exactly one `FeatureCalculator`."""


@dataclass(frozen=True)
class PostingAggregate(FeatureDefinition):
    """An aggregate of the postings that the row's entity on `side` has in `direction`."""

    entity_type: str
    side: Side
    direction: Direction
    window: Window


@dataclass(frozen=True)
class RollingAggregate(PostingAggregate):
    accumulator: Accumulator = Accumulator.COUNT
    statistic: Statistic = Statistic.TOTAL
    reference_window: Window | None = None  # for Statistic.WINDOW_FRACTION
    type_code: int = 0  # for Accumulator.TYPE_COUNT


@dataclass(frozen=True)
class KeyedRollingAggregate(PostingAggregate):
    """An aggregate of only the postings whose `key` equals the row's."""

    key: AggregateKey
    accumulator: Accumulator = Accumulator.COUNT  # or SUM
    statistic: Statistic = Statistic.TOTAL  # or DAYS_SINCE


@dataclass(frozen=True)
class RollingMax(PostingAggregate):
    """The maximum amount."""


@dataclass(frozen=True)
class GraphFeature(FeatureDefinition):
    column: int  # a GraphColumn, or a result of `get_neighbor_column`


@dataclass(frozen=True)
class TransactionField(FeatureDefinition):
    """A value of the row itself. `transaction/columns.py` has a case for each `name`."""

    name: str


@dataclass(frozen=True)
class AccountAttribute(FeatureDefinition):
    side: Side
    index: int  # into FeatureSpec.attributes


@dataclass(frozen=True)
class DayTotal(FeatureDefinition):
    """The party's total on the row's day, as a fraction of the reporting threshold.

    With `is_crossing_flag`: whether amounts that are each below the threshold reach it together.
    """

    side: Side
    is_crossing_flag: bool


@dataclass(frozen=True)
class PriorCaseCount(FeatureDefinition):
    side: Side


@dataclass(frozen=True)
class ExtraColumn(FeatureDefinition):
    index: int  # into FeatureSpec.extras
