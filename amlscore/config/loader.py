"""Load and validate a config file."""

from pathlib import Path

from amlscore.config.schema import Config
from amlscore.config.yaml_loader import MAX_BYTES, YamlError, parse_yaml
from amlscore.core.errors import ConfigError


def load_config(path: Path | str) -> Config:
    """Read the YAML file `path`. Raises `ConfigError`, which lists every invalid setting."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        document = parse_yaml(content)
    except OSError as error:
        raise ConfigError(
            f"Cannot read the config {path}: {error.strerror}. `amlscore init FILE` drafts one."
        ) from None
    except YamlError as error:
        location = f", line {error.line}" if error.line else ""
        raise ConfigError(f"{path}{location}: {error}.") from None
    if not isinstance(document.value, dict | None):
        raise ConfigError(
            f"{path} is not a config, which has sections such as `data:`. "
            "`amlscore init FILE` drafts one from a data file."
        )
    return Config.from_document(document, path, content)
