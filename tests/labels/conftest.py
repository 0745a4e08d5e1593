from dataclasses import replace

import polars as pl
import pytest

from amlscore.config.schema import Config
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.labels.leakage import check_label_leakage
from amlscore.labels.loader import load_labels
from amlscore.labels.splitting import split_rows
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.stored_frame import StoredFrame
from amlscore.runtime.workspace import Workspace


class LabelsProject:
    """A table and its side files, read as `train` reads them."""

    def __init__(self, config, workspace):
        self.config = config
        transactions = load_transactions(config.data, workspace, labels=True)
        # Three segments, as a table that does not fit in memory has several.
        frame = transactions.table.read()
        segments = [
            StoredFrame(part, part.height) for part in frame.iter_slices(frame.height // 3 + 1)
        ]
        self.transactions = replace(transactions, table=SegmentedTable(segments))
        self.ids = frame["transaction_id"]
        self.accounts = load_accounts(config.data)
        self.labels = load_labels(self.transactions, config.labels, config.data, self.accounts)

    def get_labels_by_id(self, values=None):
        """Outcomes in the order of the ids, which are numbers."""
        values = self.labels.values if values is None else values
        return values[self.ids.cast(pl.Int64).arg_sort()].tolist()

    def get_coverage_by_id(self):
        """The labels, with 1 also for the rows that a confirmed case on a subject covers."""
        values = self.labels.values.copy()
        values[self.labels.covered_rows] = 1
        return self.get_labels_by_id(values)

    def split_rows(self):
        config = self.config
        return split_rows(self.transactions, self.labels, config.split, config.features.follow_up)

    def check_leaks(self):
        check_label_leakage(self.transactions, self.labels, self.config.labels, self.accounts)


@pytest.fixture(scope="session")
def load_project(tmp_path_factory):
    def read(frame, *, cases=None, case_settings=None, accounts=None, data=None, **sections):
        directory = tmp_path_factory.mktemp("labels")
        frame.with_row_index("transaction_id").write_parquet(directory / "t.parquet")
        data = {"transactions": "t.parquet"} | (data or {})
        if accounts is not None:
            accounts.write_parquet(directory / "accounts.parquet")
            attributes = [name for name in accounts.columns if name not in ("account", "customer")]
            data["accounts"] = {"path": "accounts.parquet", "attributes": attributes}
        if cases is not None:
            (directory / "cases.csv").write_text(cases)
            case_file = {"path": "cases.csv"} | (case_settings or {})
            sections["labels"] = sections.get("labels", {}) | {"cases": case_file}
        return LabelsProject(Config.from_dict({"data": data, **sections}, directory), workspace)

    with Workspace() as workspace:
        yield read
