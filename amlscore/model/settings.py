"""The `model` section of the config."""

from pathlib import Path

from pydantic import Field

from amlscore.core.settings import ConfigPath, Settings
from amlscore.gbdt.params import Params


class ModelSettings(Settings):
    path: ConfigPath = Field(Path("model.amlscore"), validate_default=True)
    params: Params = Field(default_factory=Params)
