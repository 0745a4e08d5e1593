"""Computes a model's input matrix for a period, as a frame or as a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from amlscore.config.schema import Config
from amlscore.core.atomic_files import check_absent, write_files_atomically
from amlscore.core.errors import ConfigError
from amlscore.core.progress import Progress, ProgressCallback
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.features.execution.executor import FeatureBatchIterator
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import load_accounts
from amlscore.labels.loader import UNKNOWN
from amlscore.model.model import Model
from amlscore.model.serialization import load_model
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.inputs import load_labels_with_dispositions
from amlscore.scoring.selection.requirements import get_history_start

_ROW_GROUP_BYTES = 16_000_000


class FeatureFile(NamedTuple):
    path: Path
    row_count: int
    feature_names: list[str]
    label_column: str | None
    model_hash: str


@dataclass(frozen=True)
class _FeatureSource:
    """The features of the row indices `rows`. `labels` has a value for every loaded row."""

    model: Model
    encoded: EncodedTransactions
    rows: np.ndarray
    labels: np.ndarray | None

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in build_catalog(self.model.spec)]

    @property
    def label_column(self) -> str | None:
        return None if self.labels is None else self._choose_name("label")

    def build_empty_frame(self) -> pl.DataFrame:
        matrix = np.empty((0, len(self.feature_names)), np.float32)
        return self._build_frame(self.rows[:0], matrix)

    def iter_frames(self, advance: ProgressCallback) -> Iterator[pl.DataFrame]:
        if not len(self.rows):
            return
        for rows, matrix in FeatureBatchIterator(self.encoded, self.rows, _copy_by_column):
            yield self._build_frame(rows, matrix)
            advance(len(rows))

    def _build_frame(self, rows: np.ndarray, matrix: np.ndarray) -> pl.DataFrame:
        ids = self.encoded.transactions.table.take(rows, ["transaction_id"]).to_series()
        columns = [ids.alias(self._choose_name("transaction_id"))]
        if self.labels is not None:
            labels = pl.Series(self.label_column, self.labels[rows], pl.Int8)
            columns.append(labels.replace(UNKNOWN, None))
        columns += map(pl.Series, self.feature_names, matrix.T, strict=True)
        return pl.DataFrame(columns)

    def _choose_name(self, name: str) -> str:
        """Features keep their names, so a column whose name one of them has gets a prefix."""
        feature_names = self.feature_names
        while name in feature_names:
            name = f"_{name}"
        return name


def compute_feature_frame(
    config: Config,
    progress: Progress,
    *,
    model_path: Path | None = None,
    since: datetime | None = None,
    as_of: datetime | None = None,
) -> pl.DataFrame:
    """Return `transaction_id`, `label` if there are labels, and the model's float32 inputs.

    `model_path` replaces `model.path`. `since` and `as_of` bound the rows, both inclusive.
    """
    with (
        _open_source(config, progress, model_path, since, as_of) as source,
        progress.track_step("Computing features", len(source.rows)) as advance,
    ):
        source.encoded.workspace.budget.check_allocation(
            len(source.rows) * len(source.feature_names) * np.float32().itemsize,
            f"A frame with the features of {len(source.rows):,} rows",
            "limit the period, or write a file with `amlscore features`",
        )
        return pl.concat([source.build_empty_frame(), *source.iter_frames(advance)])


def write_feature_file(
    config: Config,
    progress: Progress,
    out: Path,
    *,
    model_path: Path | None = None,
    since: datetime | None = None,
    as_of: datetime | None = None,
    force: bool = False,
) -> FeatureFile:
    """Stream the frame of `compute_feature_frame` to the Parquet file `out`.

    An existing file is replaced only with `force`.
    """
    if out.suffix.lower() != ".parquet":
        raise ConfigError(f"--out is {out}, expected a file name that ends in .parquet.")
    check_absent(out, force=force)
    with _open_source(config, progress, model_path, since, as_of) as source:
        input_paths = (file.path for file in source.encoded.transactions.files)
        if out.exists() and any(map(out.samefile, input_paths)):
            raise ConfigError(f"--out is the input file {out}. Name another file.")
        with progress.track_step("Computing features", len(source.rows)) as advance:
            write_files_atomically({out: lambda file: _write_parquet(source, file, advance)})
        return FeatureFile(
            path=out,
            row_count=len(source.rows),
            feature_names=source.feature_names,
            label_column=source.label_column,
            model_hash=source.model.hash,
        )


@contextmanager
def _open_source(
    config: Config,
    progress: Progress,
    model_path: Path | None,
    since: datetime | None,
    as_of: datetime | None,
) -> Iterator[_FeatureSource]:
    model = load_model(model_path or config.model.path)
    spec = model.spec
    if (since or as_of) and model.trained_until is None:
        raise ConfigError("--since and --as-of need timestamps, and this model has none.")
    with Workspace(config.runtime) as workspace:
        with progress.track_step("Reading transactions"):
            transactions = load_transactions(
                config.data,
                workspace,
                labels=True,
                since=since and get_history_start(since, spec.lookback),
                until=as_of and min(as_of, datetime.max - spec.follow_up) + spec.follow_up,
            )
            accounts = load_accounts(config.data, workspace)
            labels = None
            if "label" in transactions.fields or config.labels.cases:
                labels = load_labels_with_dispositions(config, transactions, accounts)
            confirmed = labels.confirmed if labels else None
            encoded = EncodedTransactions.build(
                transactions, spec, workspace, accounts=accounts, confirmed=confirmed
            )
        table = transactions.table
        start = table.search_sorted("timestamp", since) if since else 0
        stop = table.search_sorted("timestamp", as_of, after=True) if as_of else len(table)
        label_values = None
        if labels is not None:
            label_values = labels.values
            if labels.needs_inference:  # some of these are laundering, so they are not negatives
                label_values[labels.covered_rows] = UNKNOWN
        yield _FeatureSource(model, encoded, np.arange(start, stop), label_values)


def _copy_by_column(rows: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows, matrix.copy(order="F")


def _write_parquet(source: _FeatureSource, file: BinaryIO, advance: ProgressCallback) -> None:
    schema = source.build_empty_frame().schema
    errors: list[Exception] = []

    def iter_frames(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from source.iter_frames(advance)
        except Exception as error:  # Polars would replace it with an exception of its own
            errors.append(error)

    row_group_size = max(_ROW_GROUP_BYTES // (len(schema) * np.float32().itemsize), 1)
    frames = register_io_source(iter_frames, schema=schema)
    frames.sink_parquet(file, compression="lz4", statistics=False, row_group_size=row_group_size)
    if errors:
        raise errors[0]
