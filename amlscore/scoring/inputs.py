"""Prepares loaded transactions for the features of a saved model."""

import numpy as np
import polars as pl

from amlscore.alerts.dispositions import list_published_transactions
from amlscore.config.schema import Config
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.transactions import Transactions
from amlscore.labels.loader import Labels, load_labels
from amlscore.model.model import Model
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.state.store import ScoringState


def load_labels_with_dispositions(
    config: Config, transactions: Transactions, accounts: Accounts | None
) -> Labels:
    """Load the labels, and resolve alert and case ids through the state of `output.dir`.

    Training and scoring both call this, so that the features of earlier cases agree.
    """

    def read_published_alerts() -> pl.DataFrame:
        state = ScoringState.read(config.output.dir)
        return list_published_transactions(state.alerts, state.registry)

    return load_labels(transactions, config.labels, config.data, accounts, read_published_alerts)


def encode_transactions(
    config: Config,
    model: Model,
    transactions: Transactions,
    accounts: Accounts | None,
    workspace: Workspace,
) -> EncodedTransactions:
    """Encode `transactions` by the spec of `model`, with the confirmed cases if it uses them."""
    confirmed = None
    if model.spec.uses_cases:
        confirmed = load_labels_with_dispositions(config, transactions, accounts).confirmed
    return EncodedTransactions.build(
        transactions, model.spec, workspace, accounts=accounts, confirmed=confirmed
    )


def list_confirmed_rows(encoded: EncodedTransactions) -> np.ndarray:
    """Return the rows that the model's features count as confirmed laundering."""
    return np.unique(encoded.cases.row_indices) if encoded.cases else np.empty(0, np.int64)
