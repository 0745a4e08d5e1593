"""The settings of one entry of `alerts.scenarios`."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    StringConstraints,
    Tag,
    field_validator,
)

from amlscore.core.settings import Duration, Settings
from amlscore.core.time_units import format_duration, parse_duration
from amlscore.ingest.settings import Names


class CalendarWindow(StrEnum):
    CALENDAR_DAY = "calendar_day"
    BUSINESS_DAY = "business_day"  # Saturday and Sunday belong to the following Monday.


def _parse_window(value: Any) -> timedelta | CalendarWindow:
    if (name := str(value).strip().lower()) in CalendarWindow:
        return CalendarWindow(name)
    try:
        length = parse_duration(value)
    except ValueError:
        length = timedelta(0)
    if length <= timedelta(0):
        raise ValueError("expected a positive duration such as 3d, calendar_day or business_day")
    return length


def _format_window(window: timedelta | CalendarWindow) -> str:
    return format_duration(window) if isinstance(window, timedelta) else str(window)


def _coerce_number_to_text(value: Any) -> Any:
    """Accept Python numbers as the YAML loader delivers them: as text."""
    return str(value) if isinstance(value, int | float) else value


def _get_parameter_kind(value: Any) -> str:
    if isinstance(value, dict | SegmentedParameter):
        return "segmented"
    return "list" if isinstance(value, list | tuple) else "scalar"


Text = Annotated[
    str,
    BeforeValidator(_coerce_number_to_text),
    StringConstraints(strip_whitespace=True, min_length=1),
]
Window = Annotated[
    timedelta | CalendarWindow,
    BeforeValidator(_parse_window),
    PlainSerializer(_format_window, when_used="json"),
]


class SegmentedParameter(Settings):
    """A parameter whose value depends on the column `by`, such as `subject_segment`."""

    by: Text
    values: dict[Text, Text] = Field(min_length=1)
    default: Text


Parameter = Annotated[
    Annotated[Text, Tag("scalar")]
    | Annotated[tuple[Text, ...], Field(min_length=1), Tag("list")]
    | Annotated[SegmentedParameter, Tag("segmented")],
    Discriminator(_get_parameter_kind),
]


class ScenarioSettings(Settings):
    where: Text | None = None
    window: Window
    having: Text
    group_by: Names = ()
    baseline: Duration | None = None
    parameters: dict[Text, Parameter] = Field(default_factory=dict)
    priority: float = Field(0.5, ge=0, le=1)
    reason: Text | None = None

    @field_validator("baseline")
    @classmethod
    def validate_baseline(cls, baseline: timedelta | None) -> timedelta | None:
        if baseline is not None and baseline <= timedelta(0):
            raise ValueError("expected a positive duration, such as 90d")
        return baseline
