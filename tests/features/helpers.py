"""Small, dense data sets in which equal times, cycles, hubs and missing values are all common."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import compute_feature_matrix
from amlscore.features.settings import FeatureSettings
from amlscore.features.spec_fitting import fit_spec
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.ingest.settings import DataSettings
from amlscore.runtime.workspace import Workspace

START = datetime(2025, 3, 1)
THRESHOLDS = [
    {"amount": 100, "currency": "USD", "types": ["cash"]},
    {"amount": 10_000, "currency": "JPY", "inclusive": True},
]
CONFIRMATION_DELAY = timedelta(days=2)


def generate_payments(seed, row_count=250, account_count=14, day_count=40, step_hours=5):
    rng = np.random.default_rng(seed)

    def sample_values(values, weights=None):
        probabilities = np.divide(weights, sum(weights)) if weights else None
        return [values[index] for index in rng.choice(len(values), row_count, p=probabilities)]

    accounts = [None, *(f"{index:04}" for index in range(account_count))]
    account_weights = [account_count / 8, account_count / 4] + [1] * (account_count - 1)
    currencies = sample_values(["USD", "JPY", None], [8, 3, 0.3])
    amounts = sample_values([100, 100, 99.99, 97, 95, 91, 80, 50, 50, 33.33, 400, 1000, 0, -95])
    steps = rng.integers(0, day_count * 24 // step_hours, row_count)
    return pl.DataFrame(
        {
            "transaction_id": [f"t{index}" for index in range(row_count)],
            "timestamp": [START + timedelta(hours=int(step) * step_hours) for step in steps],
            "sender": sample_values(accounts, account_weights),
            "receiver": sample_values(accounts, account_weights),
            "amount": [
                round(float(amount) * (100 if currency == "JPY" else 1), 2)
                for amount, currency in zip(amounts, currencies, strict=True)
            ],
            "currency": currencies,
            "type": sample_values(["cash", "wire", "card", None], [4, 4, 2, 0.3]),
            "device": sample_values(["d1", "d2", "d3", None]),
        }
    ).filter(pl.col("sender").is_not_null() | pl.col("receiver").is_not_null())


def add_hub(payments):
    """Make one account the receiver of 60% of the payments, and the sender of another 20%."""
    remainders = np.arange(payments.height) % 5
    return payments.with_columns(
        payments["receiver"].scatter(np.flatnonzero(remainders < 3), "0001"),
        payments["sender"].scatter(np.flatnonzero(remainders == 3), "0001"),
    )


def build_accounts_table(account_count):
    """The last two accounts are omitted."""
    indices = range(account_count - 2)
    return pl.DataFrame(
        {
            "account": [f"{index:04}" for index in indices],
            "customer": [None if index == 3 else f"c{index // 2}" for index in indices],
            "country": [["NL", "DE", "NL", None, "FR"][index % 5] for index in indices],
            "segment": [["retail", "firm", None][index % 3] for index in indices],
            "age": [float(index) for index in indices],
        }
    )


class FeatureFixture:
    """Writes each of `frames` to a file and loads them, with every optional source of features."""

    def __init__(
        self, directory, *frames, spec=None, follow_up="0d", lookback="18d", workspace=None
    ):
        directory.mkdir(parents=True, exist_ok=True)
        paths = [directory / f"part{index}.parquet" for index in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.write_parquet(path)
        accounts_path = directory / "accounts.parquet"
        build_accounts_table(14).write_parquet(accounts_path)
        data = DataSettings.model_validate(
            {
                "transactions": [str(path) for path in paths],
                "identifiers": ["device"],
                "accounts": {"path": accounts_path, "attributes": ["segment", "age"]},
            }
        )
        workspace = workspace or Workspace()
        transactions = load_transactions(data, workspace)
        self.accounts = load_accounts(data)
        self.table = transactions.table.read()
        self.row_indices = np.arange(self.table.height)
        settings = FeatureSettings.model_validate(
            {"follow_up": follow_up, "lookback": lookback, "reporting_thresholds": THRESHOLDS}
        )
        self.spec = spec or fit_spec(
            transactions, self.row_indices, settings, accounts=self.accounts, uses_cases=True
        )
        positive_rows = np.flatnonzero(self.table["transaction_id"].str.ends_with("7"))
        known_at = self.table["timestamp"][positive_rows] + CONFIRMATION_DELAY
        self.known_at_by_row = dict(zip(positive_rows, known_at, strict=True))
        self.history = EncodedTransactions.build(
            transactions,
            self.spec,
            workspace,
            accounts=self.accounts,
            confirmed=(positive_rows, known_at.to_numpy()),
        )

    def compute_matrix(self, row_indices=None, columns=None):
        if row_indices is None:
            row_indices = self.row_indices
        return compute_feature_matrix(self.history, row_indices, columns)

    def compute_bytes_by_id(self, start=datetime.min, end=datetime.max, columns=None):
        """Return the bytes of the features of each row from `start` to `end`, inclusive."""
        row_indices = np.flatnonzero([start <= time <= end for time in self.table["timestamp"]])
        matrix = np.nan_to_num(self.compute_matrix(row_indices, columns), nan=-123.0)
        return dict(zip(self.table["transaction_id"][row_indices], map(bytes, matrix), strict=True))
