"""The `labels` and `split` sections of the config."""

from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from amlscore.core.settings import Duration, Settings
from amlscore.core.time_units import parse_time
from amlscore.ingest.settings import Name, Names, Paths

# The party of a transaction that a case on an account or a customer must concern.
type Side = Literal["either", "sender", "receiver", "both"]


def _parse_fraction_or_start(value: Any) -> float | datetime:
    text = str(value).strip()
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 <= fraction < 1:
            return fraction
    except ValueError:
        if text[:4].isdigit():
            return parse_time(text)
    raise ValueError("write a fraction below 1, such as 0.2, or a date, such as 2025-10-01")


FractionOrStart = Annotated[float | datetime, PlainValidator(_parse_fraction_or_start)]
EndTimestamp = Annotated[datetime, BeforeValidator(partial(parse_time, end_of_day=True))]


class CaseColumns(Settings):
    """The case file's column for each field. By default it has the field's name."""

    transaction_id: Names = ()
    account: Names = ()
    customer: Names = ()
    alert_id: Name = ()
    start: Name = ()
    end: Name = ()
    opened_at: Name = ()
    status: Name = ()
    known_at: Name = ()
    case_id: Name = ()
    typology: Name = ()


class Statuses(Settings):
    """The values of the status column, in any letter case. A blank status is an open case."""

    confirmed: Names = ("confirmed", "reported", "sar", "str", "1", "true", "yes")
    cleared: Names = ("cleared", "dismissed", "false positive", "0", "false", "no")
    open: Names = ("open", "pending", "new", "in progress", "under review")

    @model_validator(mode="after")
    def _validate_disjoint_lists(self) -> Self:
        lists = [set(map(normalize_status, getattr(self, name))) for name in self.model_fields_set]
        if sum(map(len, lists)) > len(set().union(*lists)):
            raise ValueError("a status may be in only one of confirmed, cleared and open")
        return self

    def get_status_mapping(self) -> dict[str, str]:
        """Map each normalized value to its list. Configured values override default ones."""
        names = sorted(type(self).model_fields, key=lambda name: name in self.model_fields_set)
        return {normalize_status(value): name for name in names for value in getattr(self, name)}


def normalize_status(value: str) -> str:
    """`False_Positive` and `false positive` are one status, as are `1.0` and `1`."""
    tokens = value.casefold().replace("_", " ").replace("-", " ").split()
    return " ".join(tokens).removesuffix(".0")


class CaseSettings(Settings):
    path: Paths  # files, directories and globs
    columns: CaseColumns = Field(default_factory=CaseColumns)
    statuses: Statuses = Field(default_factory=Statuses)
    side: Side = "either"
    # What a line without start and end covers, before its opened_at or known_at.
    default_period: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(days=90)

    @model_validator(mode="before")
    @classmethod
    def _coerce_path_shorthand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value


class LabelSettings(Settings):
    cases: CaseSettings | None = None
    delay: Duration = timedelta(0)  # the time after a transaction at which its label is mature
    extracted_at: EndTimestamp | None = None  # by default, the current time of the data
    allow_leaks: Names = ()

    @field_validator("delay")
    @classmethod
    def _validate_delay(cls, delay: timedelta) -> timedelta:
        """A delay enables features from earlier labels, which a very short delay would leak."""
        if timedelta(0) < delay < timedelta(hours=1):
            raise ValueError(
                "is too short for an investigation: write 0, or at least 1h, such as 90d"
            )
        return delay


class SplitSettings(Settings):
    valid: FractionOrStart = 0.2
    test: FractionOrStart = 0.2
    seed: int = Field(default=0, ge=0)  # for a split by subject, or one without timestamps

    @model_validator(mode="after")
    def _validate_periods(self) -> Self:
        valid = self.valid
        test = self.test
        if valid == 0:
            raise ValueError("valid cannot be 0: early stopping and the alert threshold need it")
        if isinstance(valid, float) and isinstance(test, float) and valid + test >= 1:
            raise ValueError("valid and test must add up to less than 1, to leave rows to fit on")
        if isinstance(valid, datetime) and isinstance(test, datetime) and valid >= test:
            raise ValueError("valid must start before test")
        return self
