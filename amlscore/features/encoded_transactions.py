"""The transactions in numeric form, which is all that kernels read.

`EncodedTransactions.table` has the rows of the canonical table, with these columns:

    time               int64 microseconds
    sender, receiver   int32 account codes, in arbitrary order, or -1 outside the bank
    amount             float32: the signed amount divided by the typical amount
    type, currency     uint8 category codes: the category count if unseen, MISSING_CODE if null
    identifier:NAME    int32 codes, or -1
    and the columns of `build_threshold_columns`.
"""

from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Self

import numpy as np
import polars as pl

from amlscore.core.errors import ConfigError, InputError
from amlscore.core.resources import get_thread_count
from amlscore.core.thread_pool import parallel_map
from amlscore.features.arrays import NONE
from amlscore.features.catalog.definitions import ACCOUNT, CUSTOMER
from amlscore.features.catalog.feature import SIDES
from amlscore.features.spec import FeatureSpec, UserColumn
from amlscore.features.transaction.prior_cases import CaseIndex
from amlscore.features.transaction.reporting_thresholds import build_threshold_columns
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.transactions import Transactions
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace

MISSING_CODE = 255
MAX_NORMALIZED_AMOUNT = 2.0**36  # bounds the integer sums of `aggregates/fixed_point.py`
_GRAPH_BYTES_PER_ACCOUNT = 16  # the offsets of its adjacency lists
_SEARCH_BYTES_PER_ACCOUNT = 42  # its graph search state, for each thread


@dataclass(frozen=True)
class EncodedTransactions:
    spec: FeatureSpec
    transactions: Transactions
    workspace: Workspace
    table: SegmentedTable
    entity_counts: dict[str, int]  # the number of codes of each entity type
    max_amount: float  # the largest absolute value of the `amount` column
    # Indexed by account code. Each has an additional last entry, for the code -1.
    customers: np.ndarray
    countries: np.ndarray
    attributes: np.ndarray  # (attribute, account)
    cases: CaseIndex | None

    @classmethod
    def build(
        cls,
        transactions: Transactions,
        spec: FeatureSpec,
        workspace: Workspace,
        *,
        accounts: Accounts | None = None,
        confirmed: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """Encode `transactions` with the scales and categories of `spec`.

        `confirmed` has the sorted indices of the laundering rows, and the datetime64 at which each
        became known. Raises ConfigError or InputError if `spec` needs an input that is absent.
        """
        _check_inputs(transactions, spec, accounts, confirmed)
        table, max_amount = _encode_table(transactions.table, spec, workspace)
        dictionaries = transactions.table.dictionaries
        account_names = dictionaries["sender"].values
        account_frame = pl.DataFrame({"account": account_names.extend_constant(None, 1)})
        if accounts and spec.uses_accounts:
            account_frame = account_frame.join(
                accounts.frame, on="account", how="left", maintain_order="left"
            )
        customers = _encode_customers(account_frame)
        entity_counts = {ACCOUNT: len(account_names), CUSTOMER: int(customers.max()) + 1}
        for name in spec.identifiers:
            entity_counts[f"identifier:{name}"] = len(dictionaries[f"identifier:{name}"])
        countries = np.full(account_frame.height, MISSING_CODE, np.uint8)
        if spec.countries:
            countries = _to_byte_codes(account_frame["country"], spec.countries)
        attributes = [
            encode_user_column(f"attribute:{column.name}", column) for column in spec.attributes
        ]
        cases = None
        if confirmed and spec.uses_cases:
            cases = CaseIndex.build(table, *confirmed, spec)
        return cls(
            spec=spec,
            transactions=transactions,
            workspace=workspace,
            table=table,
            entity_counts=entity_counts,
            max_amount=max_amount,
            customers=customers,
            countries=countries,
            attributes=account_frame.select(attributes).to_numpy().T,
            cases=cases,
        )


def encode_user_column(name: str, column: UserColumn) -> pl.Expr:
    """Return the frame column `name` as Float32: its numbers, or the codes of its categories."""
    values = pl.selectors.by_name(name).as_expr()
    if column.categories is not None:
        values = _encode_categories(values.cast(pl.String), column.categories)
    return values.cast(pl.Float32).alias(name)


def _encode_table(
    table: SegmentedTable, spec: FeatureSpec, workspace: Workspace
) -> tuple[SegmentedTable, float]:
    """Return the encoded table, and its largest absolute amount."""
    segments = []
    max_amount = 0.0
    entity_columns = [*SIDES, *(f"identifier:{name}" for name in spec.identifiers)]
    entity_dictionaries = {name: table.dictionaries[name] for name in entity_columns}
    search_bytes = _GRAPH_BYTES_PER_ACCOUNT + _SEARCH_BYTES_PER_ACCOUNT * get_thread_count()
    for segments_to_encode in batched(table.segments, get_thread_count(), strict=False):
        encode_segment = partial(_encode_segment, table, spec, entity_columns)
        for frame in parallel_map(encode_segment, segments_to_encode):
            segments.append(workspace.store_frame(frame, dictionaries={}))
            max_amount = max(max_amount, float(np.abs(frame["amount"].to_numpy()).max(initial=0)))
        workspace.reserve_dictionary_memory(entity_dictionaries, search_bytes)
    return SegmentedTable(segments), max_amount


def _encode_segment(
    table: SegmentedTable, spec: FeatureSpec, entity_columns: list[str], segment: StoredFrame
) -> pl.DataFrame:
    def encode_field(name: str, categories: tuple[str, ...]) -> np.ndarray:
        dictionary = table.dictionaries[name]
        codes = segment.read_codes(name, dictionary)
        return _to_byte_codes(dictionary.values.extend_constant(None, 1), categories).take(codes)

    amount_column = "base_amount" if "base_amount" in spec.fields else "amount"
    timestamps, amounts = segment.read(["timestamp", amount_column])
    currency_codes = encode_field("currency", spec.currencies)
    scales = np.full(MISSING_CODE + 1, spec.typical_amount)
    for code, currency in enumerate(spec.currencies):
        scales[code] = spec.typical_amounts.get(currency, spec.typical_amount)
    normalized_amounts = amounts.fill_null(0).to_numpy() / scales.take(currency_codes)
    normalized_amounts.clip(-MAX_NORMALIZED_AMOUNT, MAX_NORMALIZED_AMOUNT, out=normalized_amounts)
    columns = {
        "time": timestamps.to_physical(),
        "amount": normalized_amounts.astype(np.float32),
        "type": encode_field("type", spec.types),
        "currency": currency_codes,
    }
    for name in entity_columns:
        codes = segment.read_codes(name, table.dictionaries[name])
        columns[name] = codes.astype(np.int32, copy=False)
    frame = pl.DataFrame(columns)
    if spec.reporting_thresholds:
        fields = segment.read(["amount", "currency", "type"]).lazy()
        thresholds = fields.select(build_threshold_columns(spec.reporting_thresholds)).collect()
        frame = frame.hstack(thresholds)
    return frame


def _encode_categories(values: pl.Expr, categories: tuple[str, ...]) -> pl.Expr:
    """Return the index in `categories`, or `len(categories)` for another value. Nulls remain."""
    codes = values.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int32)
    return pl.when(values.is_not_null()).then(codes.fill_null(len(categories)))


def _to_byte_codes(values: pl.Series, categories: tuple[str, ...]) -> np.ndarray:
    codes = _encode_categories(pl.lit(values), categories).cast(pl.UInt8).fill_null(MISSING_CODE)
    return pl.select(codes).to_series().to_numpy()


def _encode_customers(account_frame: pl.DataFrame) -> np.ndarray:
    """Return each account's customer code. An account without a customer gets a code of its own."""
    if "customer" not in account_frame:
        return np.array([NONE], np.int32)
    mapped_codes = pl.col("customer").rank("dense").cast(pl.Int32) - 1
    new_codes = mapped_codes.max().fill_null(-1) + mapped_codes.is_null().cum_sum().cast(pl.Int32)
    column = account_frame.select(mapped_codes.fill_null(new_codes)).to_series()
    codes = column.to_numpy(writable=True)
    codes[-1] = NONE
    return codes


def _check_inputs(
    transactions: Transactions,
    spec: FeatureSpec,
    accounts: Accounts | None,
    confirmed: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Raise an error if an input that the model was trained with is absent."""
    hint = "Restore it, or train again without it."
    if missing_fields := set(spec.fields) - transactions.fields:
        field = min(missing_fields)
        key = "data.rates" if field == "base_amount" else f"the column data.columns.{field}"
        raise InputError(f"The model was trained with {key}, which the input lacks. {hint}")
    if "base_amount" in spec.fields and transactions.base_currency != spec.amount_currency:
        raise ConfigError(
            f"The model was trained with {spec.amount_currency} as base currency, but data.rates "
            f"has {transactions.base_currency}. Restore it."
        )

    available_columns = set(transactions.table.schema)
    available_columns.update(f"extra:{name}" for name in transactions.extra_names)
    if accounts:
        available_columns.update(accounts.frame.columns)
    required = {f"identifier:{name}": f"{name} under data.identifiers" for name in spec.identifiers}
    for name in spec.extra_names:
        required[f"extra:{name}"] = f"{name} under data.extra_features"
    for attribute in spec.attributes:
        required[f"attribute:{attribute.name}"] = f"{attribute.name} from data.accounts"
    if spec.has_customers:
        required["customer"] = "the customers of data.accounts"
    if spec.countries:
        required["country"] = "the countries of data.accounts"
    if missing_columns := required.keys() - available_columns:
        description = required[min(missing_columns)]
        raise ConfigError(f"The model was trained with {description}, now missing. {hint}")
    if spec.uses_cases and confirmed is None:
        raise ConfigError(f"The model was trained with earlier cases from `labels`. {hint}")
