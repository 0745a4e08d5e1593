"""The fitted parameters of the features. The model file stores them."""

from datetime import timedelta
from typing import NamedTuple

from pydantic import ConfigDict

from amlscore.core.settings import Settings, StoredDuration
from amlscore.core.time_units import DAY, HOUR, SECOND, to_microseconds
from amlscore.features.settings import ReportingThreshold

# The key in the model file of each field of UserColumn and FeatureSpec. The keys must not change.
_SERIALIZED_NAMES = {
    "name": "name",
    "categories": "levels",
    "lookback": "lookback",
    "graph_lookback": "graph_lookback",
    "follow_up": "follow_up",
    "fields": "fields",
    "dates_only": "dates_only",
    "has_external_parties": "has_outside",
    "typical_amount": "typical_amount",
    "typical_amounts": "typical_amounts",
    "amount_currency": "unit",
    "currencies": "currencies",
    "types": "types",
    "countries": "countries",
    "reporting_thresholds": "reporting_thresholds",
    "identifiers": "identifiers",
    "has_customers": "has_customers",
    "uses_cases": "uses_cases",
    "attributes": "attributes",
    "extras": "extras",
    "feature_names": "names",
}
_SERIALIZATION_CONFIG = ConfigDict(
    alias_generator=_SERIALIZED_NAMES.__getitem__, serialize_by_alias=True, validate_by_name=True
)


class WindowLengths(NamedTuple):
    """The window of each kind of feature, in microseconds.

    A count of flagged postings also depends on the rows that determine the flags. Therefore
    `recent + novelty` and `graph + novelty` are at most `lookback`, and `flow` at most `novelty`.
    """

    lookback: int
    recent: int  # the longest window over flagged postings
    graph: int
    novelty: int  # a counterparty is new after this long without a payment
    flow: int  # the maximum delay between an incoming payment and its pass-through
    follow_up: int


class UserColumn(Settings):
    """An extra feature or an account attribute."""

    model_config = _SERIALIZATION_CONFIG

    name: str
    categories: tuple[str, ...] | None = None  # None for a numeric column


class FeatureSpec(Settings):
    """Categories (currencies, types, countries) are in descending order of frequency."""

    model_config = _SERIALIZATION_CONFIG

    lookback: StoredDuration
    graph_lookback: StoredDuration
    follow_up: StoredDuration
    fields: tuple[str, ...]  # the canonical columns of the training data
    dates_only: bool = False
    has_external_parties: bool = True  # whether some rows lack a sender or a receiver
    # An amount is divided by its currency's entry in `typical_amounts`, or else `typical_amount`.
    typical_amount: float = 1.0
    typical_amounts: dict[str, float] = {}  # noqa: RUF012  (pydantic copies defaults)
    amount_currency: str | None = None  # if all amounts are in one currency
    currencies: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    countries: tuple[str, ...] = ()
    reporting_thresholds: tuple[ReportingThreshold, ...] = ()
    identifiers: tuple[str, ...] = ()
    has_customers: bool = False
    uses_cases: bool = False
    attributes: tuple[UserColumn, ...] = ()
    extras: tuple[UserColumn, ...] = ()
    # The columns of the matrix. Storing their names keeps a model valid when the catalog grows.
    feature_names: tuple[str, ...] | None = None

    @property
    def has_history(self) -> bool:
        """Whether a row's features can depend on other rows."""
        return self.lookback > timedelta(0)

    @property
    def uses_accounts(self) -> bool:
        return self.has_customers or bool(self.countries or self.attributes)

    @property
    def extra_names(self) -> list[str]:
        return [column.name for column in self.extras]

    @property
    def window_lengths(self) -> WindowLengths:
        lookback = to_microseconds(self.lookback)
        max_length = floor_duration(lookback // 3)
        recent = min(30 * DAY, max_length)
        graph = min(to_microseconds(self.graph_lookback), max_length)
        return WindowLengths(
            lookback=lookback,
            recent=recent,
            graph=graph,
            novelty=lookback - max(recent, graph),
            flow=min(7 * DAY, graph),
            follow_up=to_microseconds(self.follow_up),
        )


def floor_duration(microseconds: int) -> int:
    """Round down to whole days, or a duration under a day to whole hours or seconds."""
    for unit in (DAY, HOUR):
        if microseconds >= unit:
            return microseconds - microseconds % unit
    return microseconds - microseconds % SECOND
