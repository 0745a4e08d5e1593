"""The `data` section of the config."""

import re
import zoneinfo
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import webencodings
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from amlscore.core.settings import ConfigPath, Duration, Settings, Timestamp
from amlscore.core.sql import parse_expression
from amlscore.core.time_units import EPOCH


def _coerce_to_sequence(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def _validate_not_empty(paths: tuple[Any, ...]) -> tuple[Any, ...]:
    if not paths:
        raise ValueError("expected a file, a directory or a glob")
    return paths


def _validate_sql(text: str) -> str:
    parse_expression(text)
    return text


def _convert_to_lowercase(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


# One name or a list of them. For a column, null says that the files have none.
Names = Annotated[tuple[str, ...], BeforeValidator(_coerce_to_sequence)]
Name = Annotated[Names, Field(max_length=1)]
SqlText = Annotated[str, AfterValidator(_validate_sql)]
Paths = Annotated[
    tuple[ConfigPath, ...],
    BeforeValidator(_coerce_to_sequence),
    AfterValidator(_validate_not_empty),
]


class ColumnSettings(Settings):
    """The source columns of each canonical field. The default is the name of the field."""

    transaction_id: Names = ("transaction_id",)
    timestamp: Annotated[Names, Field(max_length=2)] = ("timestamp",)
    sender: Names = ("sender",)
    receiver: Names = ("receiver",)
    amount: Annotated[Names, Field(max_length=2)] = ("amount",)  # or [debit, credit]
    currency: Name = ("currency",)
    type: Name = ("type",)
    label: Name = ("label",)
    known_at: Name = ("known_at",)
    case_id: Name = ("case_id",)
    typology: Name = ("typology",)
    updated_at: Name = ()  # of two versions of one payment, the later wins
    # A one-sided ledger has these instead of sender and receiver.
    account: Names = ()
    counterparty: Names = ()
    direction: Name = ()

    @model_validator(mode="after")
    def _validate_party_fields(self) -> Self:
        if self.account and (self.is_named("sender") or self.is_named("receiver")):
            raise ValueError("give either sender and receiver, or account and counterparty")
        if (self.counterparty or self.direction) and not self.account:
            raise ValueError("counterparty and direction belong to a ledger: name its account too")
        if len(self.amount) == 2 and (self.direction or not self.account):
            raise ValueError(
                "amount: [debit, credit] belongs to a ledger: name its account, and no direction"
            )
        return self

    def is_named(self, field: str) -> bool:
        """Whether the config maps `field` to a column other than its default."""
        return getattr(self, field) not in ((), type(self).model_fields[field].default)


class FormatSettings(Settings):
    """File and value formats. An unset option is inferred if only one value fits the data."""

    encoding: str = "utf-8"
    separator: str | None = None
    quote: str | None = '"'
    escape: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    column_names: Names = ()  # for transactions files without a header
    sheet: str | None = None
    null_values: Names = ()
    negative_amounts: Annotated[
        Literal["debit", "credit", "reversal"] | None, BeforeValidator(_convert_to_lowercase)
    ] = None
    timestamp_format: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, BeforeValidator(_convert_to_lowercase)
    ] = None
    time_of_day: Annotated[
        Literal["hhmm", "hhmmss"] | None, BeforeValidator(_convert_to_lowercase)
    ] = None
    time_zone: str | None = None
    time_unit: Literal["ns", "us", "ms", "s", "m", "h", "d"] | None = None
    time_start: Timestamp = EPOCH
    text_columns: Names = ()

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        if webencodings.lookup(name) is None:
            raise ValueError("name an encoding such as utf-8, windows-1252, latin1 or gb18030")
        return name

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        if separator in ("tab", r"\t"):
            return "\t"
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError('write one character, such as ";", or the word tab')
        return separator

    @field_validator("quote")
    @classmethod
    def _validate_quote(cls, quote: str | None) -> str | None:
        if not quote or quote.lower() in ("none", "off", "false"):
            return None
        if quote not in ('"', "'"):
            raise ValueError("write a double or a single quote, or null to turn quoting off")
        return quote

    @field_validator("time_zone")
    @classmethod
    def _validate_time_zone(cls, name: str | None) -> str | None:
        try:
            return name and zoneinfo.ZoneInfo(name).key
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            raise ValueError("name a time zone such as Europe/Berlin or UTC") from None

    @model_validator(mode="after")
    def _validate_quote_differs_from_separator(self) -> Self:
        if self.quote and self.quote == self.separator:
            raise ValueError("quote and separator must be different characters")
        return self

    @model_validator(mode="after")
    def _validate_escape(self) -> Self:
        if self.escape and self.escape in (self.quote, self.separator, "\r", "\n"):
            raise ValueError(
                "escape must differ from quote and separator. Doubled quotes need none"
            )
        return self

    @model_validator(mode="after")
    def _validate_timestamp_format(self) -> Self:
        pattern = self.timestamp_format
        if pattern is None:
            return self
        if "%" not in pattern:
            raise ValueError("timestamp_format must be a strftime pattern, such as %d.%m.%Y %H:%M")
        if "%Z" in pattern:
            raise ValueError("timestamp_format cannot contain %Z. Set time_zone instead")
        if re.search(r"%[:#]?z", pattern) and not self.time_zone:
            raise ValueError("a timestamp_format with %z requires time_zone")
        return self

    @model_validator(mode="after")
    def _validate_time_start(self) -> Self:
        if self.time_start != EPOCH and not self.time_unit:
            raise ValueError("time_start requires time_unit, the unit of the numbers in the column")
        return self


class ValueSettings(Settings):
    """The values of the label and direction columns. They are compared without case."""

    positive: Names = ("1", "true", "yes", "y", "t")
    negative: Names = ("0", "false", "no", "n", "f")
    open: Names = ("open", "pending", "unknown")
    debit: Names = ("d", "dr", "db", "dbit", "debit", "out")
    credit: Names = ("c", "cr", "crdt", "credit", "in")

    @model_validator(mode="after")
    def _validate_disjoint_values(self) -> Self:
        for key, other_key in (("positive", "negative"), ("debit", "credit")):
            values = {value.lower() for value in getattr(self, key)}
            for value in getattr(self, other_key):
                if value.lower() in values:
                    raise ValueError(f"{value!r} is listed under both {key} and {other_key}")
        return self


class AccountColumns(Settings):
    account: Annotated[Names, Field(min_length=1)] = ("account",)
    customer: Names = ("customer",)
    country: Name = ("country",)


class AccountSettings(Settings):
    path: ConfigPath
    columns: AccountColumns = AccountColumns()
    attributes: Names = ()


class RateColumns(Settings):
    date: str = "date"
    currency: str = "currency"
    rate: str = "rate"


class RateSettings(Settings):
    """A rate is the value of one unit in the base currency, and is valid for `max_age`."""

    path: ConfigPath
    base_currency: str
    columns: RateColumns = RateColumns()
    inverted: bool | None = None  # whether a rate is the price of the base currency instead
    max_age: Duration = timedelta(days=7)


class ListSettings(Settings):
    """A list file. Without `column`, it is a text file with the values in its first column."""

    path: ConfigPath
    column: str | None = None

    @model_validator(mode="before")
    @classmethod
    def coerce_path_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Settings) else {"path": value}


class DataSettings(Settings):
    transactions: Paths
    columns: ColumnSettings = ColumnSettings()
    derived_columns: dict[str, SqlText] = Field(default_factory=dict)
    filter: SqlText | None = None
    extra_features: Names = ()
    identifiers: Names = ()
    accounts: AccountSettings | None = None
    rates: RateSettings | None = None
    lists: dict[str, ListSettings] = Field(default_factory=dict)
    format: FormatSettings = FormatSettings()
    values: ValueSettings = ValueSettings()
    on_conflict: Literal["stop", "last_file_name", "last_modified_file"] = "stop"
    max_reject_share: float = Field(0.01, ge=0, le=1)

    @field_validator("accounts", mode="before")
    @classmethod
    def _coerce_path_shorthand(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, dict | Settings) else {"path": value}
