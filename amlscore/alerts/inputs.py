"""Adapt the loaded input and the model to the frames and arrays that this package works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.parties import PartyDirectory
from amlscore.alerts.reasoning.column_reasons import ReferenceData
from amlscore.alerts.reasoning.query import NO_ROWS
from amlscore.features.catalog.feature import Feature
from amlscore.features.settings import ReportingThreshold
from amlscore.features.transaction.reporting_thresholds import build_threshold_columns
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.transactions import Transactions

_SAMPLE_SIZE = 10_000
_BYTES_PER_POSTING = 1_000  # Includes the temporary copies of joins and sorts.
_DEFAULT_MEMORY_BYTES = 2**30


@dataclass(frozen=True)
class ModelEvidence:
    """What the model contributes to the reasons.

    Attributes:
        features: The feature of each column of `compute_shap_values`.
        compute_shap_values: Maps ascending rows that the model flagged to their contributions in
            log-odds, with shape (row_count, len(features)).
        confirmed_rows: The transactions that are confirmed as laundering.
    """

    features: Sequence[Feature]
    compute_shap_values: Callable[[np.ndarray], np.ndarray]
    confirmed_rows: np.ndarray = field(default_factory=NO_ROWS.copy)


def build_party_directory(transactions: Transactions, accounts: Accounts | None) -> PartyDirectory:
    if accounts is not None:
        return PartyDirectory(accounts.frame)
    return PartyDirectory(internal_accounts=transactions.list_ledger_accounts())


def build_transaction_history(
    transactions: Transactions,
    accounts: Accounts | None,
    reporting_thresholds: Sequence[ReportingThreshold] = (),
    memory_bytes: int = _DEFAULT_MEMORY_BYTES,
) -> TransactionHistory:
    """Return a lazy view of `transactions`, whose batches use about `memory_bytes`."""
    derived = {"base_amount": pl.lit(None), "is_near_threshold": pl.lit(False)}
    if "base_amount" in transactions.table.schema:
        del derived["base_amount"]
    if reporting_thresholds:
        derived["is_near_threshold"] = build_threshold_columns(reporting_thresholds)[-1]
    has_timestamps = "timestamp" in transactions.fields
    return TransactionHistory(
        table=transactions.table,
        derived_columns=derived,
        directory=build_party_directory(transactions, accounts),
        start=transactions.start if has_timestamps else None,
        end=transactions.current_time if has_timestamps else None,
        base_currency=transactions.base_currency,
        batch_size=max(memory_bytes // _BYTES_PER_POSTING, 1),
    )


def read_reference_data(
    transactions: Transactions, evidence: ModelEvidence | None, top_rows: np.ndarray
) -> ReferenceData:
    """Read the values and the samples for the reasons of the ascending `top_rows`."""
    row_count = len(transactions.table)
    sample_rows = np.arange(0, row_count, row_count // _SAMPLE_SIZE + 1)
    amounts = transactions.table.take(sample_rows, ["amount", "currency"])
    if evidence is None:
        return ReferenceData(amount_sample=amounts)
    features = [feature for feature in evidence.features if feature.source]
    if not features or not len(top_rows):
        return ReferenceData(amount_sample=amounts, confirmed_rows=evidence.confirmed_rows)
    names = [str(feature.source) for feature in features]
    text_names = [str(feature.source) for feature in features if feature.categorical]
    return ReferenceData(
        top_rows=top_rows,
        extra_values=transactions.read_extras(names, top_rows, text_names, exact=True),
        extra_sample=transactions.read_extras(names, sample_rows, text_names, exact=True),
        amount_sample=amounts,
        confirmed_rows=evidence.confirmed_rows,
    )
