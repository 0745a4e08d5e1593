"""Converts a batch of raw values to canonical columns, and finds the rows to reject."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import polars as pl

from amlscore.core.errors import InputError
from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import EPOCH
from amlscore.ingest.amount_totals import AmountTotals, compute_totals
from amlscore.ingest.deduplication.hashing import hash_ids
from amlscore.ingest.ledger_directions import (
    IS_CREDIT_COLUMN,
    IS_MARKED_CREDIT,
    DirectionResolver,
    convert_to_transfers,
)
from amlscore.ingest.parsing.amounts import parse_amounts
from amlscore.ingest.parsing.base import LocationFormatter, find_unparsed
from amlscore.ingest.parsing.currencies import parse_currencies
from amlscore.ingest.parsing.date_order_check import DateOrderCheck
from amlscore.ingest.parsing.format_inference import AmbiguousFormatError, FormatInference
from amlscore.ingest.parsing.identifiers import KeyPart, parse_integer_keys, parse_keys
from amlscore.ingest.parsing.labels import parse_directions, parse_labels, reject_unknown_labels
from amlscore.ingest.parsing.strings import parse_strings
from amlscore.ingest.parsing.timestamps import (
    TIMESTAMP_DTYPE,
    diagnose_timestamps,
    parse_timestamps,
)
from amlscore.ingest.reference_tables.exchange_rates import ExchangeRates
from amlscore.ingest.schema.column_mapping import SchemaMapping
from amlscore.ingest.schema.fields import IDENTIFIER, LABEL_FIELDS, LEDGER_FIELDS, get_field_parts
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.sources.base import POSITION_BITS, SOURCE_ROW_ID, FileSet

MAX_AMOUNT = 1e14
_BASE_COLUMNS = ("timestamp", "sender", "receiver", "amount", "currency", "type")
_TIME_FIELDS = ("timestamp", "known_at", "updated_at")
_DTYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(_TIME_FIELDS, TIMESTAMP_DTYPE),
    "amount": pl.Float64(),
    "label": pl.Boolean(),
}
_REQUIRED_FIELDS = ("timestamp", "amount", "transaction_id", "direction", "account")
_REJECT_PREFIX = "reject:"  # of a mask that a parser returns among its columns
_ATTACHED_CURRENCY = "attached_currency"
_IS_UNKNOWN_LABEL = "is_unknown_label"
_INTERMEDIATE_COLUMNS = [
    *LEDGER_FIELDS,
    IS_CREDIT_COLUMN,
    IS_MARKED_CREDIT,
    _ATTACHED_CURRENCY,
    _IS_UNKNOWN_LABEL,
]
_DIRECTION_REASON = (
    "the direction is neither debit nor credit; see data.values.debit and data.values.credit"
)
_MAX_NAMED_CURRENCIES = 20  # without a rate, in one batch


class ConvertedBatch(NamedTuple):
    frame: pl.DataFrame  # all rows, including the invalid ones
    reject_masks: dict[str, pl.Series]  # by reason; the first that marks a row applies


class RowConverter:
    """Converts the batches of `files`. `schema` is that of the canonical table."""

    def __init__(self, settings: DataSettings, mapping: SchemaMapping, files: FileSet) -> None:
        self.inference = FormatInference(settings.format)
        self.rates = ExchangeRates(settings.rates, settings) if settings.rates else None
        self.directions = DirectionResolver(settings.format.negative_amounts, files)
        self.has_attached_currencies = False
        self._settings = settings
        self._mapping = mapping
        self._files = files
        self._fields = sorted(mapping.fields, key=lambda field: field != "timestamp")
        # Time fields share the evidence for their date order, so one thread parses them all.
        self._field_groups = [[field for field in self._fields if field in _TIME_FIELDS]]
        self._field_groups += [[field] for field in self._fields if field not in _TIME_FIELDS]
        self._date_order_check = DateOrderCheck(self.inference, files)
        optional = [*LABEL_FIELDS, *(f"{IDENTIFIER}{name}" for name in settings.identifiers)]
        self._columns = [*_BASE_COLUMNS, *(field for field in optional if field in mapping.fields)]
        self.schema = pl.Schema({"transaction_id": pl.String, "key": pl.UInt64})
        self.schema.update({name: _DTYPES.get(name, pl.String()) for name in self._columns})
        if self.rates:
            self.schema["base_amount"] = pl.Float64

    def convert_batch(self, raw_frame: pl.DataFrame) -> ConvertedBatch:
        """Convert `raw_frame`, which has SOURCE_ROW_ID and the parts of each field.

        Raises AmbiguousFormatError if a value needs evidence that a later batch may provide.
        """
        frame = self._parse_columns(raw_frame)
        mask_names = [name for name in frame.columns if name.startswith(_REJECT_PREFIX)]
        masks = {
            name.removeprefix(_REJECT_PREFIX): frame.drop_in_place(name) for name in mask_names
        }
        if _ATTACHED_CURRENCY in frame.columns:
            self.has_attached_currencies = True
            reason = "the currency code in the amount differs from data.columns.currency"
            masks[reason] = frame[_ATTACHED_CURRENCY] != frame["currency"]
            frame = frame.with_columns(pl.coalesce("currency", _ATTACHED_CURRENCY))
        if frame["currency"].has_nulls():
            self._record_currency_symbols(raw_frame, frame["currency"].is_null())
        if "account" in self._fields:
            frame = convert_to_transfers(self.directions.resolve_directions(frame))
        elif IS_MARKED_CREDIT in frame.columns:
            reason = "the amount has a debit or credit mark, which needs data.columns.account"
            masks[reason] = frame[IS_MARKED_CREDIT].is_not_null()
        if self.rates:
            frame = frame.with_columns(self.rates.convert_amounts(frame))
        reject_masks = self._find_invalid_rows(frame, masks)
        if _IS_UNKNOWN_LABEL in frame.columns:
            is_unknown = frame[_IS_UNKNOWN_LABEL]
            for mask in reject_masks.values():
                is_unknown &= ~mask
            locate = self._create_locator(raw_frame, "label")
            reject_unknown_labels(is_unknown, self._settings.values, locate)
        return ConvertedBatch(frame.drop(_INTERMEDIATE_COLUMNS, strict=False), reject_masks)

    def compute_filtered_totals(self, raw_frame: pl.DataFrame) -> AmountTotals:
        """Total the rows that `data.filter` excludes. Their values are no evidence of a format."""
        amounts = pl.repeat(None, raw_frame.height, dtype=pl.Float64, eager=True)
        currencies = amounts.cast(pl.String)
        with suppress(InputError):
            if parts := get_field_parts(raw_frame, "currency"):
                currencies = parse_currencies(parts[0], str)
            if parts := get_field_parts(raw_frame, "amount"):
                decimal_mark = deepcopy(self.inference.decimal_mark)
                parsed = parse_amounts(
                    parts, decimal_mark, self._settings.values, [str] * len(parts)
                )
                amounts = parsed.values.abs() if "account" in self._fields else parsed.values
                if parsed.currencies is not None:
                    currencies = currencies.fill_null(parsed.currencies)
        return compute_totals(pl.DataFrame({"amount": amounts, "currency": currencies}))

    def validate_formats(self) -> None:
        """After the last batch, raise InputError if a file appears to have its own format."""
        self._date_order_check.validate_order()
        self.directions.validate_signs()

    def _parse_columns(self, raw_frame: pl.DataFrame) -> pl.DataFrame:
        columns = {SOURCE_ROW_ID: raw_frame[SOURCE_ROW_ID]}
        for parsed in parallel_map(partial(self._parse_fields, raw_frame), self._field_groups):
            columns |= parsed
        for field in self._fields:
            if field not in columns:  # raises unless another field has resolved its format
                columns |= self._parse_field(raw_frame, field)
        if date_parts := get_field_parts(raw_frame, "timestamp"):
            self._date_order_check.record_dates(
                date_parts[0], columns["timestamp"], raw_frame[SOURCE_ROW_ID]
            )
        defaults = {
            name: pl.lit(EPOCH if name == "timestamp" else None, _DTYPES.get(name, pl.String))
            for name in self._columns
            if name not in columns
        }
        return pl.DataFrame(columns).with_columns(**defaults)

    def _parse_fields(self, raw_frame: pl.DataFrame, fields: Sequence[str]) -> dict[str, pl.Series]:
        """Omit the fields that are still ambiguous, so that every field adds its evidence."""
        columns: dict[str, pl.Series] = {}
        for field in fields:
            with suppress(AmbiguousFormatError):
                columns |= self._parse_field(raw_frame, field)
        return {name: values.rechunk() for name, values in columns.items()}

    def _parse_field(self, raw_frame: pl.DataFrame, field: str) -> dict[str, pl.Series]:
        parts = get_field_parts(raw_frame, field)
        if not parts:
            return {}
        locate = self._create_locator(raw_frame, field)
        match field:
            case "timestamp":
                file_offsets = self._files.find_file_offsets(raw_frame[SOURCE_ROW_ID]).tolist()
                values = parse_timestamps(parts, self.inference, locate, file_offsets)
                if values.has_nulls():
                    is_invalid = _find_invalid_values(values, parts[0], locate)
                    return {field: values} | _prefix_masks(diagnose_timestamps(parts, is_invalid))
            case "known_at" | "updated_at":
                values = parse_timestamps(parts, self.inference, locate)
                _validate_optional_timestamps(field, values, parts[0], locate)
            case "amount":
                return self._parse_amounts(raw_frame, parts)
            case "currency":
                values = parse_currencies(parts[0], locate)
            case "type" | "typology":
                values = parse_strings(parts[0], locate)
            case "label":
                labels = parse_labels(parts[0], self._settings.values, locate)
                return {field: labels.values, _IS_UNKNOWN_LABEL: labels.is_unknown}
            case "direction":
                values = parse_directions(parts[0], self._settings.values, locate)
                if values.has_nulls():
                    is_invalid = _find_invalid_values(values, parts[0], locate)
                    return {field: values} | _prefix_masks({_DIRECTION_REASON: is_invalid})
            case "transaction_id":
                # Integers are faster to hash and to sort. They become strings when stored.
                ids = parse_integer_keys(parts)
                if ids is None:
                    ids = self._parse_key(raw_frame, field, parts)
                return {field: ids, "key": pl.Series(hash_ids(ids))}
            case _:
                values = self._parse_key(raw_frame, field, parts)
        return {field: values}

    def _parse_amounts(
        self, raw_frame: pl.DataFrame, parts: list[pl.Series]
    ) -> dict[str, pl.Series]:
        locators = [self._create_locator(raw_frame, "amount", index) for index in range(len(parts))]
        amounts = parse_amounts(parts, self.inference.decimal_mark, self._settings.values, locators)
        columns = {
            "amount": amounts.values,
            IS_CREDIT_COLUMN: amounts.is_credit_column,
            IS_MARKED_CREDIT: amounts.is_marked_credit,
            _ATTACHED_CURRENCY: amounts.currencies,
        }
        present_columns = {name: values for name, values in columns.items() if values is not None}
        return present_columns | _prefix_masks(amounts.reject_masks)

    def _parse_key(self, raw_frame: pl.DataFrame, field: str, parts: list[pl.Series]) -> pl.Series:
        row_ids = raw_frame[SOURCE_ROW_ID]
        column_names = self._get_column_names(row_ids[0], field)
        key_parts = [
            KeyPart(
                values=part,
                locate=self._create_locator(raw_frame, field, index),
                is_literal=self.inference.is_text_column(column_names[index]),
                null_values=self._settings.format.null_values,
            )
            for index, part in enumerate(parts)
        ]
        keys = parse_keys(key_parts, self._files.find_file_offsets(row_ids).tolist())
        if field == "counterparty" and not key_parts[-1].is_literal:
            # Fixed-width formats fill an empty account number with zeros.
            keys = keys.scatter(keys.str.contains(r"^0{6,}$").arg_true(), None)
        return keys

    def _record_currency_symbols(self, raw_frame: pl.DataFrame, lacks_currency: pl.Series) -> None:
        for amounts in get_field_parts(raw_frame, "amount"):
            if not amounts.dtype.is_numeric():
                texts = amounts.cast(pl.String).set(~lacks_currency, None)
                locate = self._create_locator(raw_frame, "amount")
                self.inference.record_currency_symbols(texts, locate)

    def _find_invalid_rows(
        self, frame: pl.DataFrame, parser_masks: dict[str, pl.Series]
    ) -> dict[str, pl.Series]:
        masks = dict(parser_masks)
        for field in _REQUIRED_FIELDS:
            if field in self._fields and frame[field].has_nulls():
                masks[f"the {field} is blank"] = frame[field].is_null()
        is_too_large = frame["amount"].abs() > MAX_AMOUNT
        masks[f"the amount is beyond the limit of {MAX_AMOUNT:,.0f}"] = is_too_large
        if self.rates and frame["base_amount"].has_nulls():
            masks |= _find_missing_rates(frame)
        return {reason: mask.fill_null(False) for reason, mask in masks.items() if mask.any()}

    def _create_locator(
        self, raw_frame: pl.DataFrame, field: str, part_index: int = 0
    ) -> LocationFormatter:
        def format_location(index: int) -> str:
            row_id = raw_frame[SOURCE_ROW_ID][index]
            column_name = self._get_column_names(row_id, field)[part_index]
            return f"{self._files.format_location(row_id)}, column {column_name!r}"

        return format_location

    def _get_column_names(self, source_row_id: int, field: str) -> list[str]:
        return self._mapping.column_mappings[source_row_id >> POSITION_BITS].columns[field]


def _find_invalid_values(
    values: pl.Series, raw_values: pl.Series, locate: LocationFormatter
) -> pl.Series:
    return values.is_null() & parse_strings(raw_values, locate).is_not_null()


def _prefix_masks(masks: dict[str, pl.Series]) -> dict[str, pl.Series]:
    return {_REJECT_PREFIX + reason: mask for reason, mask in masks.items()}


def _validate_optional_timestamps(
    field: str, timestamps: pl.Series, raw_values: pl.Series, locate: LocationFormatter
) -> None:
    """Fail at an invalid value: rejecting its row would silently drop a label or a correction."""
    if not timestamps.has_nulls():
        return
    indices = find_unparsed(timestamps, parse_strings(raw_values, locate))
    if len(indices):
        raise InputError(
            f"{locate(indices[0])}: cannot parse data.columns.{field} as a timestamp. Use ISO 8601 "
            "(2025-03-31T18:00) or an empty value."
        )


def _find_missing_rates(frame: pl.DataFrame) -> dict[str, pl.Series]:
    lacks_rate = frame["base_amount"].is_null()
    currencies = frame["currency"]
    masks = {"the currency is blank": lacks_rate & currencies.is_null()}
    distinct_currencies = currencies.filter(lacks_rate).drop_nulls().unique().sort()
    for currency in distinct_currencies.head(_MAX_NAMED_CURRENCIES):
        reason = f"no exchange rate for {currency[:20]} on its date; see data.rates"
        masks[reason] = lacks_rate & (currencies == currency)
    masks["no exchange rate for its currency and date; see data.rates"] = lacks_rate
    return masks
