"""Fit a `FeatureSpec` on the training rows."""

from datetime import timedelta

import numpy as np
import polars as pl

from amlscore.core.errors import ConfigError
from amlscore.core.time_units import to_microseconds
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.settings import FeatureSettings
from amlscore.features.spec import FeatureSpec, UserColumn, floor_duration
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.transactions import Transactions

_FEATURE_FIELDS = {"timestamp", "sender", "receiver", "amount", "base_amount", "currency", "type"}
_MAX_BYTE_CATEGORIES = 250  # types, currencies and countries are encoded in one byte
_MAX_USER_CATEGORIES = 1_000  # the engine puts rarer categories in one bin in any case
_SAMPLE_SIZE = 200_000
# Currencies whose median amounts differ by less than this ratio share one scale, which keeps equal
# amounts in pegged currencies equal. So small a difference reflects the payers, not the currency.
_MAX_SHARED_SCALE_RATIO = 1.15


def fit_spec(
    transactions: Transactions,
    fit_rows: np.ndarray,
    settings: FeatureSettings,
    *,
    accounts: Accounts | None = None,
    uses_cases: bool = False,
) -> FeatureSpec:
    """Fit scales, categories and the lookback on the sorted row indices `fit_rows` only.

    `uses_cases` adds the features that count an account's confirmed laundering transactions.
    """
    fields = transactions.fields
    amount_column = "base_amount" if "base_amount" in fields else "amount"
    step = len(fit_rows) // _SAMPLE_SIZE + 1
    sample_rows = np.unique(np.append(fit_rows[::step], fit_rows[-1]))
    sample = transactions.table.take(
        sample_rows, ["timestamp", "sender", "receiver", amount_column, "currency", "type"]
    )
    times = sample["timestamp"]
    first_time = min(max(times[0], transactions.start or times[0]), times[-1])  # not a stray date
    fit_period = timedelta(microseconds=floor_duration(to_microseconds(times[-1] - first_time)))
    has_history = "timestamp" in fields and bool(fields & {"sender", "receiver"})
    if settings.follow_up and not has_history:
        raise ConfigError("features.follow_up needs timestamp and account columns. Remove it.")

    currencies = _list_categories(sample["currency"], _MAX_BYTE_CATEGORIES)
    typical_amount, typical_amounts = _fit_typical_amounts(sample, amount_column, currencies)
    amount_currency = None
    if amount_column == "base_amount":
        amount_currency = transactions.base_currency
    elif len(currencies) == 1:
        amount_currency = currencies[0]
    account_frame = accounts.frame if accounts and has_history else pl.DataFrame()
    countries: tuple[str, ...] = ()
    if "country" in account_frame:
        countries = _list_categories(account_frame["country"], _MAX_BYTE_CATEGORIES)
    attributes = _select_by_prefix(account_frame, "attribute:")

    spec = FeatureSpec(
        lookback=min(settings.lookback, fit_period) if has_history else timedelta(0),
        graph_lookback=settings.graph_lookback,
        follow_up=settings.follow_up,
        fields=tuple(sorted(fields & _FEATURE_FIELDS)),
        dates_only=(times == times.dt.truncate("1d")).all(),
        has_external_parties=sample["sender"].has_nulls() or sample["receiver"].has_nulls(),
        typical_amount=typical_amount,
        typical_amounts=typical_amounts,
        amount_currency=amount_currency,
        currencies=currencies,
        types=_list_categories(sample["type"], _MAX_BYTE_CATEGORIES),
        countries=countries,
        reporting_thresholds=settings.reporting_thresholds,
        identifiers=tuple(_select_by_prefix(transactions.table.read(stop=0), "identifier:")),
        has_customers="customer" in account_frame,
        uses_cases=uses_cases and has_history,
        attributes=tuple(_fit_user_column(name, values) for name, values in attributes.items()),
        extras=tuple(
            _fit_extra_column(transactions, name, sample_rows) for name in transactions.extra_names
        ),
    )
    feature_names = tuple(feature.name for feature in build_catalog(spec))
    if not feature_names:
        raise ConfigError("The data gives no features. List some columns in data.extra_features.")
    return spec.model_copy(update={"feature_names": feature_names})


def _fit_typical_amounts(
    sample: pl.DataFrame, amount_column: str, currencies: tuple[str, ...]
) -> tuple[float, dict[str, float]]:
    """Return the default scale of amounts, and the scale of each currency if there are several."""
    amount = pl.col("amount")
    amounts = sample.select("currency", amount=pl.col(amount_column).abs()).filter(amount > 0)
    if amount_column == "base_amount" or len(currencies) < 2:
        return amounts.select(amount.median()).item() or 1.0, {}
    medians = dict(amounts.group_by("currency").agg(amount.median()).iter_rows())
    scales: dict[str, float] = {}
    for currency in currencies:
        if currency in medians:
            median = medians[currency]
            similar_scales = (
                scale
                for scale in scales.values()
                if 1 / _MAX_SHARED_SCALE_RATIO < median / scale < _MAX_SHARED_SCALE_RATIO
            )
            scales[currency] = next(similar_scales, median)
    return next(iter(scales.values()), 1.0), scales


def _list_categories(values: pl.Series, max_count: int) -> tuple[str, ...]:
    """Return the `max_count` most frequent values. Ties are in alphabetical order."""
    counts = values.drop_nulls().alias("category").value_counts()
    counts = counts.sort("count", "category", descending=[True, False])
    return tuple(counts["category"].head(max_count))


def _select_by_prefix(frame: pl.DataFrame, prefix: str) -> dict[str, pl.Series]:
    return {
        column.name.removeprefix(prefix): column
        for column in frame
        if column.name.startswith(prefix)
    }


def _fit_extra_column(transactions: Transactions, name: str, row_indices: np.ndarray) -> UserColumn:
    if not transactions.is_text_extra(name):
        return UserColumn(name=name)
    return _fit_user_column(name, transactions.read_extras([name], row_indices)[name])


def _fit_user_column(name: str, values: pl.Series) -> UserColumn:
    if values.dtype != pl.String:
        return UserColumn(name=name)
    return UserColumn(name=name, categories=_list_categories(values, _MAX_USER_CATEGORIES))
