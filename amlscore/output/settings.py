"""The `output` section of the config."""

from pathlib import Path

from pydantic import Field

from amlscore.core.settings import ConfigPath, Settings


class OutputSettings(Settings):
    dir: ConfigPath = Field(Path("alerts"), validate_default=True)
    group_readable: bool = False
    remember_days: int = Field(90, ge=1, le=36_500)
    cache_history: bool = True
