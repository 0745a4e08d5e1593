"""Transactions without labels, for the anomaly model and for backtests of alert volumes."""

from amlscore.config.schema import Config
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.labels.loader import build_unknown_labels
from amlscore.runtime.workspace import Workspace
from amlscore.training.labeled_data import LabeledData


def read_unlabeled_data(config: Config, workspace: Workspace) -> LabeledData:
    """Read the transactions and accounts of `config`, and mark every label as unknown."""
    transactions = load_transactions(config.data, workspace, labels=False)
    labels = build_unknown_labels(transactions, config.data)
    return LabeledData(transactions, load_accounts(config.data, workspace), labels, workspace)
