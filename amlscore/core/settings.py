"""The base class of all settings, and the value types that they share."""

from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
)

from amlscore.core.time_units import format_duration, parse_duration, parse_time

# The entry of pydantic's validation context that holds the directory of the config file.
CONFIG_DIRECTORY_KEY = "directory"


class Settings(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get(CONFIG_DIRECTORY_KEY, Path()) / path.expanduser()


Duration = Annotated[
    timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")
]
StoredDuration = Annotated[
    timedelta,
    BeforeValidator(partial(parse_duration, is_stored=True)),
    PlainSerializer(format_duration, when_used="json"),
]
Timestamp = Annotated[datetime, BeforeValidator(parse_time)]
# A relative path is resolved against the directory of the config file.
ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
