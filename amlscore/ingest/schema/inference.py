"""Infers the `data` section of a config from the header and first rows of a file."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.current_time import is_in_future
from amlscore.ingest.parsing.amounts import parse_amounts
from amlscore.ingest.parsing.dates import DATE_ORDERS
from amlscore.ingest.parsing.format_inference import FormatError, FormatInference, FormatOption
from amlscore.ingest.parsing.labels import parse_labels
from amlscore.ingest.parsing.numbers import is_numeric_text
from amlscore.ingest.parsing.strings import parse_strings
from amlscore.ingest.parsing.timestamps import ZONE_NAME_PATTERN, parse_timestamps
from amlscore.ingest.schema.column_aliases import (
    ACCOUNT_HINT_PATTERN,
    AMOUNT_HINT_PATTERN,
    DATE_PATTERN,
    TIME_OF_DAY_PATTERN,
    classify_values,
    infer_time_unit,
    match_column_aliases,
)
from amlscore.ingest.schema.column_mapping import match_globs
from amlscore.ingest.schema.fields import LEDGER_FIELDS, PARTY_FIELDS
from amlscore.ingest.schema.header import Header
from amlscore.ingest.settings import ColumnSettings, DataSettings, FormatSettings, ValueSettings
from amlscore.ingest.sources.discovery import list_files
from amlscore.ingest.sources.factory import open_sources

_SAMPLE_CELLS = 2_000_000
_MAX_FLAG_VALUES = 6
_MAX_TRANSACTION_COLUMNS = 50
_ACCOUNT_VALUE_PATTERN = r"^(?:[A-Za-z]{1,4}[-_]?\d{3}|\d{6})[\dA-Z ]*$"
_NONZERO_TIME_PATTERN = r"\d:(?:[1-9]|0[1-9])|[1-9]0?:\d"
_FORMAT_QUESTIONS = {
    "data.format.date_order": "dmy (day first), mdy or ymd?",
    "data.format.time_of_day": "hhmm or hhmmss?",
    "data.format.time_zone": "The bank's zone: Europe/Berlin?",
    "data.format.timestamp_format": 'The strftime pattern of the dates: "%d.%m.%Y %H:%M"?',
    "data.format.decimal_mark": '"." or ","?',
}


@dataclass
class InferredConfig:
    """Values for the keys under `data`. `unresolved_options` has a question for each open key."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    extra_features: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    format: dict[str, str] = field(default_factory=dict)
    values: dict[str, list[str]] = field(default_factory=dict)
    unresolved_options: dict[str, str] = field(default_factory=dict)

    def list_column_entries(self) -> dict[str, list[str]]:
        """Return `columns` in the order of a config, with the common fields that the file lacks."""
        party_fields = LEDGER_FIELDS if "account" in self.columns else ("sender", "receiver")
        names = ["transaction_id", "timestamp", *party_fields, "amount", "currency", "type"]
        names += [name for name in ColumnSettings.model_fields if name in self.columns]
        return {name: self.columns.get(name, []) for name in names}

    def to_settings(self, transactions_path: Path) -> DataSettings:
        """Return the settings that read `transactions_path` with the inferred values."""
        return DataSettings.model_validate(
            {
                "transactions": transactions_path,
                "columns": self.list_column_entries(),
                "extra_features": self.extra_features,
                "format": self.format,
                "values": self.values,
            }
        )


class _Sample(NamedTuple):
    header: Header
    frame: pl.DataFrame
    settings: FormatSettings  # with which it could be read


def infer_config(path: Path, settings: FormatSettings) -> InferredConfig:
    """Infer a config for the first file under `path`, which is read with `settings`."""
    header, sample, settings = _read_sample(path, settings)
    builder = _ConfigBuilder(header, sample, FormatInference(settings))
    if settings.escape:
        builder.config.format["escape"] = settings.escape
    builder.infer_timestamp()
    builder.infer_parties()
    builder.infer_amount()
    for name in ("currency", "type", "label", "known_at", "case_id", "typology"):
        builder.assign_best_alias(name)
    builder.infer_transaction_id()
    builder.infer_label_values()
    builder.report_missing_columns()
    builder.infer_extra_features()
    if not (builder.config.columns or builder.config.extra_features):
        raise InputError(f"{path}: no column holds timestamps, accounts, numbers or categories.")
    return builder.config


def _read_sample(path: Path, settings: FormatSettings) -> _Sample:
    source = open_sources(list_files([path], "FILE")[:1], settings, ())[0]
    names = source.header.names
    if any(re.match(DATE_PATTERN, name) for name in names):
        raise InputError(
            f"{source.paths[0]}: there is no header. Add a line of column names, or write a config "
            "that lists them in data.format.column_names."
        )
    row_count = max(_SAMPLE_CELLS // len(names), 100)
    for batch in source.iter_batches(names, row_count):
        if any(line.has_escaped_quote for line in batch.malformed_lines):
            return _read_sample(path, settings.model_copy(update={"escape": "\\"}))
        if batch.frame.height:
            return _Sample(source.header, batch.frame.head(row_count), settings)
        if batch.malformed_lines:
            line = batch.malformed_lines[0]
            raise InputError(f"{source.format_location(line.position)}: {line.reason}.")
    raise InputError(f"{source.paths[0]}: there are no rows below the header.")


class _ConfigBuilder:
    """Assigns the columns of `sample` to fields. Each column is assigned at most once."""

    def __init__(self, header: Header, sample: pl.DataFrame, inference: FormatInference) -> None:
        self.config = InferredConfig()
        self._header = header
        self._sample = sample
        self._inference = inference
        self._unassigned = [name for name in header.names if not sample[name].dtype.is_nested()]

    def assign_best_alias(self, field: str) -> bool:
        """Assign to `field` its best unassigned alias. Return whether there is one."""
        names = self._match_aliases(field)[:1]
        self._assign_columns(field, names)
        return bool(names)

    def infer_timestamp(self) -> None:
        time_columns = self._match_values(TIME_OF_DAY_PATTERN)
        aliases = [name for name in self._match_aliases("timestamp") if name not in time_columns]
        names = aliases[:1] or self._match_values(DATE_PATTERN)[:1]
        if not names:
            return
        if not self._get_strings(names[0]).str.contains(_NONZERO_TIME_PATTERN).any():
            names = self._add_time_of_day(names[0], time_columns)
        self._assign_columns("timestamp", names)
        if len(names) == 1 and self._is_counter(names[0]):
            self._infer_time_unit(names[0])
        else:
            self._infer_timestamp_format(names)

    def infer_parties(self) -> None:
        senders = self._match_aliases("sender")
        receivers = self._match_aliases("receiver")
        accounts = self._header.find_columns("account")
        if len(accounts) == 2 and not (senders or receivers):
            senders = accounts[:1]
            receivers = accounts[1:]
        if senders or receivers:
            self._assign_party("sender", senders)
            self._assign_party("receiver", receivers)
        elif self.assign_best_alias("account"):
            self._assign_party("counterparty", self._match_aliases("counterparty"))

    def infer_transaction_id(self) -> None:
        """A reference that repeats among different rows, or is often blank, is not an id."""
        rows_per_id = 2 if "account" in self.config.columns else 1
        for name in self._match_aliases("transaction_id"):
            ids = parse_strings(self._sample[name], str)
            row_count = self._sample.select(self._header.names).n_unique()
            if 100 * ids.null_count() <= len(ids) and ids.n_unique() * rows_per_id >= row_count:
                self._assign_columns("transaction_id", [name])
                return

    def infer_amount(self) -> None:
        is_ledger = "account" in self.config.columns
        names = self._match_aliases("amount")[:1]
        if is_ledger and not names:
            names = [
                *self._match_aliases("debit_amount")[:1],
                *self._match_aliases("credit_amount")[:1],
            ]
            names = names if len(names) == 2 else []
        if not names:
            return
        self._assign_columns("amount", names)
        option = self._inference.decimal_mark
        parts = [self._sample[name] for name in names]
        has_signs = self._get_strings(names[0]).str.contains(r"[-\u2212(]").any()
        try:
            amounts = parse_amounts(parts, option, ValueSettings(), [str] * len(parts))
        except FormatError as error:
            self.config.unresolved_options[error.config_key] = _FORMAT_QUESTIONS[error.config_key]
        else:
            self._record_option("decimal_mark", option)
            has_signs |= amounts.is_marked_credit is not None
        if is_ledger and len(names) == 1:
            self._infer_direction(has_signs=has_signs)

    def report_missing_columns(self) -> None:
        """Ask for each amount, timestamp or account column that was not recognized."""
        columns = self.config.columns
        accounts = [name for name in self._unassigned if re.search(ACCOUNT_HINT_PATTERN, name)]
        amounts = [name for name in self._unassigned if re.search(AMOUNT_HINT_PATTERN, name)]
        has_parties = bool(columns.keys() & PARTY_FIELDS)
        if not has_parties and self._is_feature_table():
            return
        missing_fields = {"timestamp": [], "amount": amounts}
        if "account" not in columns:
            missing_fields |= {"sender": accounts, "receiver": accounts}
        elif accounts or self._list_code_columns():
            missing_fields["counterparty"] = accounts or self._list_code_columns()
        for field_name, candidates in missing_fields.items():
            if field_name not in columns:
                hint = f" Perhaps {_format_names(candidates)}." if candidates else ""
                if field_name == "amount":
                    hint += " Convert minor units in data.derived_columns."
                self.config.unresolved_options[f"data.columns.{field_name}"] = (
                    f"Which column is it? Write null if there is none.{hint}"
                )

    def _is_feature_table(self) -> bool:
        """Whether no unassigned column has the name or the values of an account."""
        if any(re.search(ACCOUNT_HINT_PATTERN, name) for name in self._unassigned):
            return len(self._unassigned) > _MAX_TRANSACTION_COLUMNS
        return not ("timestamp" in self.config.columns and self._list_code_columns())

    def _list_code_columns(self) -> list[str]:
        """Return the unassigned columns whose values look like account numbers."""
        return self._match_values(_ACCOUNT_VALUE_PATTERN)

    def infer_label_values(self) -> None:
        if "label" not in self.config.columns:
            question = (
                "Which column marks laundering? Or name a case file under labels.cases, or run "
                "`amlscore train --unsupervised`."
            )
            self.config.unresolved_options["data.columns.label"] = question
            return
        labels = self._get_field_values("label")
        if parse_labels(labels, ValueSettings(), str).is_unknown.any():
            values = self._list_flag_values(labels.name)
            groups = classify_values(values, ("positive", "negative", "open"))
            self._record_values(groups, "data.values.positive", "Which labels mean laundering?")

    def infer_extra_features(self) -> None:
        """The remaining columns become features only in a table without accounts."""
        names = [name for name in self._unassigned if not name.startswith("#")]
        features: dict[str, str] = {}  # for each column, the glob of its numbered group
        if not self.config.columns.keys() & PARTY_FIELDS:
            for name in filter(self._is_feature, names):
                features[name] = re.sub(r"(?<=_).*|\d+$", "", name) + "*"
        self.config.unused_columns = [
            self._format_name(name) for name in names if name not in features
        ]
        globs = {
            glob
            for glob, count in Counter(features.values()).items()
            if count > 2 and len(match_globs([glob], self._header)) == count
        }
        patterns = (
            glob if glob in globs else self._format_name(name) for name, glob in features.items()
        )
        self.config.extra_features = list(dict.fromkeys(patterns))

    def _assign_columns(self, field: str, names: list[str]) -> None:
        if names:
            self.config.columns[field] = [self._format_name(name) for name in names]
            self._unassigned = [name for name in self._unassigned if name not in names]

    def _assign_party(self, field: str, account_names: list[str]) -> None:
        if account_names:
            bank_names = self._match_aliases(f"{field}_bank")
            self._assign_columns(field, [*bank_names[:1], account_names[0]])

    def _add_time_of_day(self, date_name: str, time_columns: list[str]) -> list[str]:
        """Return `date_name` and the column of its time of day, if the file has one."""
        aliases = [name for name in self._match_aliases("time_of_day") if name != date_name]
        for name in aliases:
            texts = self._get_strings(name)
            if name in time_columns or texts.str.contains(r"^\d{1,6}$|^\d\d?\.\d\d\.\d\d$").all():
                return [date_name, name]
            if texts.str.contains(_NONZERO_TIME_PATTERN).any():
                return [name]  # a complete timestamp
        if len(time_columns) == 1:
            return [date_name, time_columns[0]]
        if candidates := [*time_columns, *aliases]:
            self.config.unresolved_options["data.columns.timestamp"] = (
                f"Does one of {_format_names(candidates)} hold the time of day? Then write "
                "[date column, time column]."
            )
        return [date_name]

    def _infer_timestamp_format(self, names: list[str]) -> None:
        parts = [self._sample[name] for name in names]
        if len(names) == 2:
            self._infer_time_of_day(names[1])
        questions = self.config.unresolved_options
        try:
            timestamps = parse_timestamps(parts, self._inference, str)
        except FormatError as error:
            questions[error.config_key] = _FORMAT_QUESTIONS[error.config_key]
            return
        self._record_option("date_order", self._inference.date_order)
        median = timestamps.median()
        if 10 * timestamps.null_count() > len(timestamps):
            has_zone = self._get_strings(names[-1]).str.contains(ZONE_NAME_PATTERN).any()
            key = "data.format.time_zone" if has_zone else "data.format.timestamp_format"
            questions[key] = _FORMAT_QUESTIONS[key]
        elif isinstance(median, datetime) and is_in_future(median):
            problem = f"The dates are in the future, around {median.year}."
            if is_numeric_text(self._get_strings(names[0])).all():
                questions["data.format.time_unit"] = f"{problem} Do they count seconds (s)?"
                questions["data.format.time_start"] = "From which date? SAS and Stata: 1960-01-01."
            else:
                questions["data.columns.timestamp"] = (
                    f"{problem} If they are in another calendar, convert them in "
                    "data.derived_columns."
                )

    def _is_counter(self, name: str) -> bool:
        """Whether the column holds numbers that are neither dates, in any order, nor Unix times."""
        texts = self._get_strings(name)
        if texts.is_empty() or not is_numeric_text(texts).all():
            return False
        for order in DATE_ORDERS:
            inference = FormatInference(FormatSettings(date_order=order))
            if 10 * parse_timestamps([texts], inference, str).null_count() <= len(texts):
                return False
        return True

    def _infer_time_of_day(self, name: str) -> None:
        """Without this key, a later HHMMSS value from before 01:00 would be ambiguous."""
        texts = self._get_strings(name)
        if 2 * texts.str.contains(r"^[0-9]{5,6}$").sum() > len(texts):
            self.config.format["time_of_day"] = "hhmmss"
            settings = self._inference.settings.model_copy(update=self.config.format)
            self._inference = FormatInference(settings)

    def _infer_time_unit(self, name: str) -> None:
        if unit := infer_time_unit(name, self._header.names):
            self.config.format |= {"time_unit": unit, "time_start": "2000-01-01"}
        else:
            question = f"{name!r} holds numbers. Do they count days (d), hours (h) or seconds (s)?"
            self.config.unresolved_options["data.format.time_unit"] = question

    def _infer_direction(self, *, has_signs: bool) -> None:
        aliases = self._match_aliases("direction")
        for name in [*aliases, *self._unassigned]:
            groups = classify_values(self._list_flag_values(name), ("debit", "credit"))
            if name in aliases or (groups and len(groups) == 2):
                self._assign_columns("direction", [name])
                self._record_values(groups, "data.values.debit", "Which values mean a debit?")
                return
        if not has_signs:
            question = "No amount has a sign. Which column distinguishes debits from credits?"
            self.config.unresolved_options["data.columns.direction"] = question

    def _record_values(
        self, groups: dict[str, list[str]] | None, config_key: str, question: str
    ) -> None:
        if groups is None:
            self.config.unresolved_options[config_key] = question
            return
        for key, values in groups.items():
            if not {value.casefold() for value in values} <= set(getattr(ValueSettings(), key)):
                self.config.values[key] = values

    def _record_option(self, key: str, option: FormatOption) -> None:
        """Record an inferred option, so that it also holds on a day with only ambiguous values."""
        if len(option.candidates) == 1:
            self.config.format[key] = option.candidates[0]

    def _is_feature(self, name: str) -> bool:
        dtype = self._sample[name].dtype
        if dtype.is_temporal() or re.search(r"(?i)(^|[\s_])(id|index)$|^unnamed", name):
            return False
        if dtype != pl.String:
            return True
        texts = self._get_strings(name)
        return is_numeric_text(texts).all() or texts.n_unique() <= max(len(texts) // 2, 20)

    def _match_aliases(self, field: str) -> list[str]:
        return match_column_aliases(field, self._unassigned)

    def _match_values(self, pattern: str) -> list[str]:
        """Return the unassigned columns whose first values all match `pattern`."""
        heads = {name: self._get_strings(name, 20) for name in self._unassigned}
        return [
            name for name, head in heads.items() if len(head) and head.str.contains(pattern).all()
        ]

    def _list_flag_values(self, name: str) -> list[str]:
        """Return the distinct values of a column, or none if it has too many to be a flag."""
        values = self._get_strings(name).unique().sort()
        return values.to_list() if len(values) <= _MAX_FLAG_VALUES else []

    def _get_strings(self, name: str, row_count: int = _SAMPLE_CELLS) -> pl.Series:
        with suppress(InputError):
            return parse_strings(self._sample[name].head(row_count), str).drop_nulls()
        return pl.Series(dtype=pl.String)

    def _get_field_values(self, field: str) -> pl.Series:
        return self._sample[self._header.find_columns(self.config.columns[field][0])[0]]

    def _format_name(self, name: str) -> str:
        """In a config, the first of several columns with one name is NAME#1."""
        return f"{name}#1" if len(self._header.find_columns(name)) > 1 else name


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, list(dict.fromkeys(names))[:5]))
