"""The state of an output directory: what has been scored and alerted, and what is pending.

`ledger.json` holds the format version, a generation number, the SHA-256 of every file of that
generation, and its own. No file is ever modified: a run writes the next generation and then
replaces `ledger.json`, and that rename commits the run.

Format 1 has no checksums, fewer tables and fewer columns. A table that a state lacks is read as
empty and a column as null, so a new table or column needs only an entry in `SCHEMAS`.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

import polars as pl
from pydantic import BaseModel, Field

from amlscore.alerts.cases.registry import CASE_SCHEMA, MEMBER_SCHEMA, CaseRegistry
from amlscore.alerts.scenarios.schemas import REPORTED_POSTINGS
from amlscore.core.atomic_files import sync_path
from amlscore.core.errors import InputError
from amlscore.core.thread_pool import parallel_map
from amlscore.ingest.deduplication.versions import SIGNATURE_SCHEMA
from amlscore.scoring.state.files import ChecksumError, compute_checksum, guard_state_read
from amlscore.scoring.state.score_history import SCORE_DAYS_SCHEMA, list_score_files
from amlscore.scoring.state.scored_index import DAYS_SCHEMA, ScoredIndex

FORMAT_VERSION = 2
STATE_DIRECTORY = ".amlscore"
METADATA_FILE = "ledger.json"
_ALERT_RETENTION = timedelta(days=400)
_MAX_ALERT_LEAD = timedelta(days=7)  # an alert further past the current time has a stray date
_FORMAT_1_TABLES = ("days", "alerts", "waiting", "sources")

_TIME = pl.Datetime("us")
SCHEMAS = {
    "alerts": pl.Schema(
        {
            "alert_id": pl.String(),
            "subject_type": pl.String(),
            "subject": pl.String(),
            "score": pl.Float64(),
            "pattern": pl.String(),
            "period_start": _TIME,
            "period_end": _TIME,
            "held_back": pl.String(),
            "rules": pl.List(pl.String),
            "top_transaction_id": pl.String(),
            "top_timestamp": _TIME,
            "is_stray": pl.Boolean(),  # all of its flagged transactions have stray dates
            "keys": pl.List(pl.UInt64),  # of its flagged transactions
            "run": pl.String(),
            "model_hash": pl.String(),
            "case_id": pl.String(),  # as published; the case may since have been merged
            "reasons": pl.List(pl.String),
            "status": pl.String(),  # its own disposition: confirmed, cleared or null
        }
    ),
    "cases": CASE_SCHEMA,
    "case_members": MEMBER_SCHEMA,
    # The postings that a scenario has flagged, so that it does not flag them again.
    "scenario_postings": REPORTED_POSTINGS,
    # The files with the transaction scores of recent days.
    "score_days": SCORE_DAYS_SCHEMA,
    # The ids of alerts past their retention, so that none is assigned again.
    "expired_alerts": pl.Schema({"alert_id": pl.String()}),
    # Rows whose follow-up has not passed.
    "waiting": pl.Schema({**SIGNATURE_SCHEMA, "is_input": pl.Boolean()}),
    # The input files as last examined, to detect one that adds rows older than a run loads.
    "sources": pl.Schema({"identity": pl.UInt64(), "version": pl.UInt64(), "rows": pl.Int64()}),
    # The rows before `StateMetadata.start`, by day, to detect late rows among them.
    "history": pl.Schema({"day": pl.Date(), "rows": pl.Int64(), "key_sum": pl.UInt64()}),
    # Days without stored keys whose rows differ from those that were scored.
    "unmatched": pl.Schema({"day": pl.Date(), "rows_now": pl.Int64(), "rows_scored": pl.Int64()}),
    # The rejected rows that have been reported.
    "rejects": pl.Schema({"hash": pl.UInt64()}),
}


class StateMetadata(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """The content of `ledger.json`. The aliases are the stored keys."""

    format_version: int = Field(default=FORMAT_VERSION, alias="format_version")
    generation: int = Field(default=0, alias="generation")
    run_number: int = Field(default=0, alias="run_number")
    run_name: str | None = Field(default=None, alias="run_folder")  # of the latest run
    # The start of the period that runs without --since and --input cover.
    start: datetime | None = Field(default=None, alias="start")
    # In the files of the table `sources`, every row before this time has been processed.
    open_from: datetime | None = Field(default=None, alias="open_from")
    # The current time of those files, and the number of their rows after it.
    data_end: datetime | None = Field(default=None, alias="data_end")
    rows_after_end: int = Field(default=0, alias="rows_after_end")
    # The current time of the data of any run.
    current_time: datetime | None = Field(default=None, alias="current_time")
    # The start of the table `history`, and the number of rows before it.
    history_from: datetime | None = Field(default=None, alias="history_from")
    rows_before_history: int = Field(default=0, alias="rows_before_history")
    checksums: dict[str, str] = Field(default_factory=dict, alias="checksums")  # by file name


def _create_empty_tables() -> dict[str, pl.DataFrame]:
    return {name: schema.to_frame() for name, schema in SCHEMAS.items()}


@dataclass(frozen=True)
class ScoringState:
    """One generation of the state in `directory`. The `with_` methods return a changed copy."""

    directory: Path
    metadata: StateMetadata
    scored: ScoredIndex
    tables: Mapping[str, pl.DataFrame] = field(default_factory=_create_empty_tables)
    new_models: Mapping[str, bytes] = field(default_factory=dict)  # by hash; written by `commit`

    @classmethod
    def read(cls, output_directory: Path) -> Self:
        """Read and verify the state of `output_directory`. It needs no lock."""
        directory = output_directory / STATE_DIRECTORY
        while True:
            content = _read_metadata_file(directory)
            try:
                return cls._read_generation(directory, content)
            except InputError:
                # A concurrent run may have committed, and deleted this generation's files.
                if _read_metadata_file(directory) == content:
                    raise

    @classmethod
    def _read_generation(cls, directory: Path, content: bytes | None) -> Self:
        if content is None and _is_uncommitted(directory):
            return cls(directory, StateMetadata(), ScoredIndex(directory))
        metadata = _parse_metadata(directory / METADATA_FILE, content)
        checksums = metadata.checksums
        parallel_map(lambda name: _verify_file(directory / name, checksums[name]), checksums)
        tables = {}
        for name, schema in {"days": DAYS_SCHEMA, **SCHEMAS}.items():
            tables[name] = schema.to_frame()
            path = _get_table_path(directory, name, metadata.generation)
            if path.name in metadata.checksums or name in _FORMAT_1_TABLES:
                with guard_state_read(path):
                    stored = pl.read_parquet(path.read_bytes())
                    tables[name] = pl.concat([tables[name], stored], how="diagonal")
        scored = ScoredIndex.from_frame(directory, tables.pop("days"))
        if metadata.format_version == 1:
            for day in scored.key_files:  # these have no checksums, but sums in their digests
                scored.read_rows(day)
        return cls(directory, metadata, scored, tables)

    @property
    def alerts(self) -> pl.DataFrame:
        return self.tables["alerts"]

    @property
    def registry(self) -> CaseRegistry:
        return CaseRegistry(self.tables["cases"], self.tables["case_members"])

    @property
    def files(self) -> set[Path]:
        """All files of this generation."""
        names = ("days", *SCHEMAS)
        tables = [_get_table_path(self.directory, name, self.metadata.generation) for name in names]
        models = filter(None, map(self.get_model_path, self._list_model_hashes()))
        arrays = list_score_files(self.directory, self.tables["score_days"])
        arrays += self.scored.key_files.values()
        return {self.directory / METADATA_FILE, *tables, *models, *arrays}

    def get_model_path(self, model_hash: str) -> Path | None:
        """Return the stored copy of the model file whose SHA-256 is `model_hash`, if any."""
        name = f"model-{model_hash}.amlscore"
        if name in self.metadata.checksums or model_hash in self.new_models:
            return self.directory / name
        return None

    def get_cooldown_alerts(self, current_time: datetime | None) -> pl.DataFrame:
        """Return the alerts that can start a cooldown: those that no stray date has moved.

        `current_time` is that of the complete data, or None if unknown. It repairs format 1, which
        did not mark stray alerts.
        """
        alerts = self.alerts.filter(pl.col("is_stray").ne_missing(True))
        if current_time is None:
            return alerts
        is_ahead = pl.col("period_end") - current_time > _MAX_ALERT_LEAD
        is_moved = pl.col("is_stray").is_null() & is_ahead
        period_end = pl.when(is_moved).then("period_start").otherwise("period_end")
        return alerts.with_columns(period_end=period_end).filter(~is_moved)

    def get_alert_ids(self) -> pl.Series:
        """Return the id of every alert of earlier runs."""
        return pl.concat([self.alerts["alert_id"], self.tables["expired_alerts"]["alert_id"]])

    def with_metadata(self, **changes: object) -> Self:
        return replace(self, metadata=self.metadata.model_copy(update=changes))

    def with_tables(self, **tables: pl.DataFrame) -> Self:
        """Replace the named tables. Each frame needs the columns of its entry in `SCHEMAS`."""
        typed_tables = {
            name: frame.select(SCHEMAS[name].names()).cast(SCHEMAS[name])
            for name, frame in tables.items()
        }
        return replace(self, tables={**self.tables, **typed_tables})

    def with_registry(self, registry: CaseRegistry) -> Self:
        return self.with_tables(cases=registry.cases, case_members=registry.members)

    def with_alerts(self, alerts: pl.DataFrame, now: datetime, cooldown: timedelta) -> Self:
        """Add a run's `alerts`. Expire the alerts and cases past the retention at `now`."""
        is_recent = now - pl.col("period_end") <= max(_ALERT_RETENTION, cooldown)
        added = alerts.with_columns(run=pl.lit(self.metadata.run_name))
        expired = self.alerts.filter(~is_recent).select("alert_id")
        return self.with_registry(self.registry.drop_expired(now, _ALERT_RETENTION)).with_tables(
            alerts=pl.concat([self.alerts.filter(is_recent), added.select(self.alerts.columns)]),
            expired_alerts=pl.concat([self.tables["expired_alerts"], expired]),
        )

    def with_model(self, model_hash: str, content: bytes) -> Self:
        """Store the model file `content` while a retained alert refers to `model_hash`."""
        if self.get_model_path(model_hash) or model_hash not in self._list_model_hashes():
            return self
        return replace(self, new_models={**self.new_models, model_hash: content})

    def commit(self) -> Self:
        """Write this state, whose generation must be later than the stored one, and return it."""
        generation = self.metadata.generation
        temporary_path = self.directory / f"ledger-{generation}.json"
        temporary_path.touch(0o600)  # first, because `_is_uncommitted` relies on it
        for name, frame in {"days": self.scored.to_frame(), **self.tables}.items():
            frame.write_parquet(_get_table_path(self.directory, name, generation))
        for model_hash, content in self.new_models.items():
            (self.directory / f"model-{model_hash}.amlscore").write_bytes(content)

        paths = sorted(self.files - {self.directory / METADATA_FILE})
        names = [path.name for path in paths]
        checksums = dict(zip(names, parallel_map(self._sync_file, paths), strict=True))
        committed = self.with_metadata(format_version=FORMAT_VERSION, checksums=checksums)
        fields = committed.metadata.model_dump(mode="json", by_alias=True)
        fields["checksum"] = _hash_fields(fields)
        temporary_path.write_text(json.dumps(fields, indent=2), encoding="utf-8")
        sync_path(temporary_path)
        sync_path(self.directory)
        temporary_path.replace(self.directory / METADATA_FILE)
        sync_path(self.directory)
        return replace(committed, new_models={})

    def _sync_file(self, path: Path) -> str:
        """Make a new file private and durable. Return the checksum of a new or an old file."""
        if path.name in self.metadata.checksums:
            return self.metadata.checksums[path.name]
        path.chmod(0o600)
        sync_path(path)
        return compute_checksum(path)

    def _list_model_hashes(self) -> list[str]:
        return self.alerts["model_hash"].drop_nulls().unique().to_list()


def _get_table_path(directory: Path, name: str, generation: int) -> Path:
    return directory / f"{name}-{generation}.parquet"


def _read_metadata_file(directory: Path) -> bytes | None:
    with guard_state_read(directory / METADATA_FILE):
        try:
            return (directory / METADATA_FILE).read_bytes()
        except FileNotFoundError:
            return None


def _is_uncommitted(directory: Path) -> bool:
    """Return whether `directory`, which lacks ledger.json, is new or left by a killed first run."""
    tables = {path.name for path in directory.glob("days-*")}
    if tables != {"days-1.parquet"}:
        return not tables
    is_staged = any(directory.glob("run-*")) and not any(directory.glob("*-2.*"))
    return is_staged or (directory / "ledger-1.json").exists()


def _parse_metadata(path: Path, content: bytes | None) -> StateMetadata:
    with guard_state_read(path):
        if content is None:
            raise FileNotFoundError(path)
        fields = json.loads(content)
        if not isinstance(fields, dict) or "format_version" not in fields:
            raise ValueError("format_version is missing")
        if fields["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path} has format version {fields['format_version']}, and this amlscore reads "
                f"versions up to {FORMAT_VERSION}. Upgrade amlscore."
            )
        checksum = fields.pop("checksum", None)
        if (checksum or fields["format_version"] > 1) and checksum != _hash_fields(fields):
            raise ChecksumError(path)
        return StateMetadata.model_validate(fields)


def _hash_fields(fields: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _verify_file(path: Path, expected_checksum: str) -> None:
    with guard_state_read(path):
        if compute_checksum(path) != expected_checksum:
            raise ChecksumError(path)
