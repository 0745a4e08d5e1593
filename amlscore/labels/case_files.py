"""The lines of the case files: a bank's case exports, and alert files with dispositions."""

from enum import StrEnum
from pathlib import Path

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.reference_tables.reader import (
    ColumnKind,
    ReferenceColumn,
    read_reference_table,
)
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.discovery import list_files
from amlscore.ingest.sources.factory import list_sheet_names
from amlscore.labels.settings import CaseColumns, CaseSettings, Statuses, normalize_status


class Status(StrEnum):
    CONFIRMED = "confirmed"
    CLEARED = "cleared"
    OPEN = "open"


# A line goes by the first of these that it has, and otherwise by its alert_id or its case_id.
KEY_FIELDS = ("transaction_id", "account", "customer")
TIME_FIELDS = ("start", "end", "opened_at", "known_at")
_TEXT_FIELDS = ("alert_id", "case_id", "status", "typology", "comment")
LINE_SCHEMA = pl.Schema(
    {
        "path": pl.String(),
        "sheet": pl.String(),  # of an alert workbook; null for other files
        "line": pl.Int64(),
        **dict.fromkeys((*KEY_FIELDS, *_TEXT_FIELDS), pl.String()),
        **dict.fromkeys(TIME_FIELDS, pl.Datetime("us")),
        "has_known_at": pl.Boolean(),  # whether the file has that column
        "is_disposition": pl.Boolean(),  # whether the line goes by its alert_id or case_id
    }
)
_CONFIG_KEY = "labels.cases.columns"
_ALERT_WORKBOOK_SHEETS = ("Cases", "Alerts")
_REVIEW_SHEET = "Review sample"  # of an alert workbook; its lines go by transaction_id


def read_case_lines(settings: CaseSettings, data: DataSettings) -> pl.DataFrame:
    """Return the lines of all case files, with `LINE_SCHEMA`. Needs no transactions.

    `status` is a `Status`. A date in `end`, `opened_at` or `known_at` becomes the day's last
    microsecond. A disposition without a status is an unreviewed alert, and is omitted.
    """
    paths = list_files(settings.path, "labels.cases")
    frames = [LINE_SCHEMA.to_frame()]
    for path in paths:
        sheet_names = list_sheet_names(path)
        if set(_ALERT_WORKBOOK_SHEETS) <= set(sheet_names):
            frames += [
                _read_case_file(path, CaseColumns(), settings.statuses, data, sheet)
                for sheet in (*_ALERT_WORKBOOK_SHEETS, _REVIEW_SHEET)
                if sheet in sheet_names
            ]
        elif len(paths) > 1 and _is_alert_file(path, settings.columns, data):
            frames.append(_read_case_file(path, CaseColumns(), settings.statuses, data))
        else:
            frames.append(_read_case_file(path, settings.columns, settings.statuses, data))
    return pl.concat(frames)


def extend_to_end_of_day(name: str) -> pl.Expr:
    """Return the column `name`, with each midnight replaced by that day's last microsecond."""
    timestamp = pl.col(name)
    end_of_day = timestamp + pl.duration(days=1, microseconds=-1)
    is_date = timestamp == timestamp.dt.truncate("1d")
    return pl.when(is_date).then(end_of_day).otherwise(timestamp).alias(name)


def format_location(path: str, sheet: str | None) -> str:
    return path if sheet is None else f"{path}, sheet {sheet!r}"


def _is_alert_file(path: Path, mapping: CaseColumns, data: DataSettings) -> bool:
    """Whether `path` holds dispositions under the default names, so `mapping` does not apply."""
    if not any(names for _, names in mapping):
        return False
    columns = {
        field: ReferenceColumn(getattr(mapping, field) or (field,), "text", False)
        for field in KEY_FIELDS
    }
    for field in ("alert_id", "case_id", "status"):
        columns[field] = ReferenceColumn((field,), "text", False)
    fields = set(read_reference_table(path, columns, data, _CONFIG_KEY).columns)
    has_id = bool(fields & {"alert_id", "case_id"})
    return has_id and "status" in fields and fields.isdisjoint(KEY_FIELDS)


def _read_case_file(
    path: Path,
    mapping: CaseColumns,
    statuses: Statuses,
    data: DataSettings,
    sheet: str | None = None,
) -> pl.DataFrame:
    configured = {field: names for field, names in mapping if names}
    kinds: dict[str, ColumnKind] = dict.fromkeys(_TEXT_FIELDS, "text")
    if sheet is None:
        kinds |= dict.fromkeys(
            [key for key in KEY_FIELDS if key in configured] or KEY_FIELDS, "key"
        )
        kinds |= dict.fromkeys(TIME_FIELDS, "time")
    elif sheet == _REVIEW_SHEET:
        kinds["transaction_id"] = "key"
    columns = {
        field: ReferenceColumn(configured.get(field, (field,)), kind, field in configured)
        for field, kind in kinds.items()
    }
    frame = read_reference_table(path, columns, data, _CONFIG_KEY, sheet=sheet)
    location = format_location(str(path), sheet)
    fields = set(frame.columns)
    has_keys = not fields.isdisjoint(KEY_FIELDS)
    has_dispositions = "status" in fields and bool(fields & {"alert_id", "case_id"})
    if not has_keys and not has_dispositions:
        raise InputError(
            f"{location} has no column transaction_id, account or customer, and no status beside "
            f"an alert_id or case_id. Name the column that identifies a case under {_CONFIG_KEY}."
        )
    frame = frame.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in LINE_SCHEMA.items() if name not in fields
    )
    has_id = pl.coalesce("alert_id", "case_id").is_not_null()
    frame = frame.with_columns(
        *map(extend_to_end_of_day, ("end", "opened_at", "known_at")),
        path=pl.lit(str(path)),
        sheet=pl.lit(sheet, pl.String),
        has_known_at=pl.lit("known_at" in fields),
        is_disposition=pl.coalesce(KEY_FIELDS).is_null() & has_id & pl.lit(has_dispositions),
    )
    if sheet is not None:
        frame = frame.drop_nulls("status")
    frame = frame.filter(~pl.col("is_disposition") | pl.col("status").is_not_null())
    if (reversed_lines := frame.filter(pl.col("start") > pl.col("end"))["line"]).len():
        raise InputError(f"{location}, line {reversed_lines[0]}: the case ends before it starts.")
    status = _map_status(frame, statuses, location) if "status" in fields else Status.CONFIRMED
    return frame.with_columns(status=pl.lit(status)).select(LINE_SCHEMA.names()).cast(LINE_SCHEMA)


def _map_status(frame: pl.DataFrame, statuses: Statuses, location: str) -> pl.Series:
    mapping = statuses.get_status_mapping() | {"": Status.OPEN.value}
    status_by_value = {}
    for value in frame["status"].drop_nulls().unique(maintain_order=True):
        if normalize_status(value) not in mapping:
            line = frame.filter(pl.col("status") == value)["line"][0]
            raise InputError(
                f"{location}, line {line}: the status {value[:30]!r} is unknown. "
                "List it as confirmed, cleared or open under labels.cases.statuses."
            )
        status_by_value[value] = mapping[normalize_status(value)]
    return frame["status"].replace_strict(
        status_by_value, default=Status.OPEN.value, return_dtype=pl.String
    )
