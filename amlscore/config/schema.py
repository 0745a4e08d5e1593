"""The schema of the config file, which combines the settings of all packages."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationError, field_validator

from amlscore.alerts.settings import AlertSettings
from amlscore.config.validation_errors import format_validation_errors, get_error_key
from amlscore.config.yaml_loader import Key, YamlDocument
from amlscore.core.errors import ConfigError
from amlscore.core.settings import CONFIG_DIRECTORY_KEY, Settings
from amlscore.evaluation.settings import BacktestSettings, MonitoringSettings
from amlscore.features.settings import FeatureSettings
from amlscore.ingest.settings import DataSettings
from amlscore.labels.settings import LabelSettings, SplitSettings
from amlscore.model.settings import ModelSettings
from amlscore.output.settings import OutputSettings
from amlscore.runtime.settings import RuntimeSettings


def _declare_section() -> Any:
    """Return a field that defaults to an empty section, whose default paths are then resolved."""
    return Field(default_factory=dict, validate_default=True)


class Config(Settings):
    """All settings. `path` and `sha256` identify the file that they came from."""

    data: DataSettings = _declare_section()
    features: FeatureSettings = _declare_section()
    labels: LabelSettings = _declare_section()
    split: SplitSettings = _declare_section()
    model: ModelSettings = _declare_section()
    alerts: AlertSettings = _declare_section()
    output: OutputSettings = _declare_section()
    monitoring: MonitoringSettings = _declare_section()
    backtest: BacktestSettings = _declare_section()
    runtime: RuntimeSettings = _declare_section()

    _path: Path = PrivateAttr()
    _sha256: str = PrivateAttr()

    @field_validator("runtime")
    @classmethod
    def _validate_memory_limit(cls, runtime: RuntimeSettings) -> RuntimeSettings:
        runtime.check_memory_limit()
        return runtime

    @property
    def path(self) -> Path:
        return self._path

    @property
    def sha256(self) -> str:
        return self._sha256

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any], directory: Path | str = ".") -> Self:
        """Validate `mapping` as if it were a config file in `directory`."""
        document = YamlDocument(dict(mapping))
        return cls.from_document(document, Path(directory, "config.yaml"), repr(mapping).encode())

    @classmethod
    def from_document(cls, document: YamlDocument, path: Path, content: bytes) -> Self:
        """Validate `document`, which was parsed from the bytes `content` of the file `path`."""
        try:
            config = cls._validate_mapping(document.value or {}, path.parent)
        except ValidationError as error:
            raise ConfigError(
                format_validation_errors(path, document, error.errors(), cls)
            ) from None
        if document.duplicate_keys:
            raise ConfigError(format_validation_errors(path, document, [], cls))
        config._path = path
        config._sha256 = hashlib.sha256(content).hexdigest()
        return config

    @classmethod
    def _validate_mapping(cls, mapping: dict[str, Any], directory: Path) -> Self:
        """A null that is invalid, such as a section that is commented out, means the default."""
        context = {CONFIG_DIRECTORY_KEY: directory}
        try:
            return cls.model_validate(mapping, context=context)
        except ValidationError as error:
            null_keys = {
                get_error_key(details, mapping, cls)
                for details in error.errors()
                if details["input"] is None and details["type"] != "extra_forbidden"
            }
            if not null_keys:
                raise
        return cls.model_validate(_remove_keys(null_keys, mapping), context=context)


def _remove_keys(keys: set[Key], value: Any, prefix: Key = ()) -> Any:
    """Return a copy of `value`, whose own key is `prefix`, without the entries at `keys`."""
    if isinstance(value, list):
        return [_remove_keys(keys, item, (*prefix, i)) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    names = (name for name in value if (*prefix, name) not in keys)
    return {name: _remove_keys(keys, value[name], (*prefix, name)) for name in names}
