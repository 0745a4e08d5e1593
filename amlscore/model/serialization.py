"""The model file: a `core.array_file` of the forest's arrays, with everything else in its header.

Nothing in the file is code, a path or a clock time.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NaiveDatetime

from amlscore.core.array_file import (
    ArrayFile,
    ArrayFileError,
    UnsupportedFormatError,
    encode_array_file,
    get_file_signature,
    read_array_file,
)
from amlscore.core.atomic_files import check_replaceable
from amlscore.core.errors import InputError
from amlscore.evaluation.reference_profile import Profile
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.spec import FeatureSpec
from amlscore.gbdt import Forest
from amlscore.model.calibration import Calibration
from amlscore.model.model import Model, ModelKind
from amlscore.model.subject_scores import SubjectScorer

# Increment it whenever a release that reads the current format would misread a new file.
MODEL_FORMAT_VERSION = 2

_FILE_KIND = "model"
_HINT = "Restore it from a copy, or make a new one with `amlscore train`."


class _ModelHeader(BaseModel):
    """The field names are the stored keys. Unknown keys are ignored.

    The fields with defaults are absent from format 1.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    kind: ModelKind = "supervised"
    spec: FeatureSpec
    calibration: Calibration
    subject_scorer: SubjectScorer = Field(default_factory=SubjectScorer)
    threshold: float
    trained_from: NaiveDatetime | None
    trained_until: NaiveDatetime | None
    profile: Profile
    training: dict[str, Any]


def check_model_destination(path: Path) -> None:
    """Raise ConfigError if saving a model at `path` would fail or replace anything but a model."""
    check_replaceable(path, re.compile(rb"\A" + get_file_signature(_FILE_KIND)), "a model file")


def load_model(path: Path) -> Model:
    """Read a model file of this or an earlier format. Raise InputError if it is invalid."""
    try:
        return _deserialize_model(read_array_file(path, _FILE_KIND, MODEL_FORMAT_VERSION))
    except FileNotFoundError:
        raise InputError(
            f"There is no model file at {path}. Run `amlscore train`, or name one with --model. "
            "`amlscore score --rules-only` needs no model."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from None
    except UnsupportedFormatError as error:
        raise InputError(str(error)) from None
    except ArrayFileError as error:
        raise InputError(f"{error} {_HINT}") from None
    except ValueError as error:
        raise InputError(f"The model file {path} does not hold a valid model. {_HINT}") from error
    except InputError as error:  # a feature of a later release
        raise InputError(f"{path}: {error}") from None


def serialize_model(model: Model) -> bytes:
    """Return the content of the model file. Equal models give equal bytes."""
    header = _ModelHeader(
        kind=model.kind,
        spec=model.spec,
        calibration=model.calibration,
        subject_scorer=model.subject_scorer,
        threshold=model.threshold,
        trained_from=model.trained_from,
        trained_until=model.trained_until,
        profile=model.profile,
        training=model.training,
    )
    return encode_array_file(
        _FILE_KIND,
        MODEL_FORMAT_VERSION,
        header.model_dump(mode="json", by_alias=True),
        model.forest.to_arrays(),
    )


def compute_model_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _deserialize_model(file: ArrayFile) -> Model:
    """A checksum detects only accidental damage, so the content is validated as well."""
    header = _ModelHeader.model_validate_json(file.header_json)
    forest = Forest.from_arrays(file.arrays)
    names = [feature.name for feature in build_catalog(header.spec)]
    if forest.feature_names != names:
        raise ValueError("The forest's feature_names differ from those of the header's spec.")
    if not set(header.profile.columns) <= set(range(len(names))):
        raise ValueError(f"The header's profile has a column outside [0, {len(names)}).")
    return Model(
        forest=forest,
        spec=header.spec,
        calibration=header.calibration,
        threshold=header.threshold,
        trained_from=header.trained_from,
        trained_until=header.trained_until,
        profile=header.profile,
        training=header.training,
        subject_scorer=header.subject_scorer,
        kind=header.kind,
        hash=file.sha256,
    )
