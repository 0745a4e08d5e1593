"""The trained model: trees, feature specification, calibration and threshold."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np

from amlscore.evaluation.reference_profile import Profile
from amlscore.features.spec import FeatureSpec
from amlscore.gbdt import Forest
from amlscore.model.calibration import Calibration
from amlscore.model.subject_scores import SubjectScorer

# The scores of an anomaly model are not probabilities.
type ModelKind = Literal["supervised", "anomaly"]


@dataclass(frozen=True)
class Model:
    forest: Forest
    spec: FeatureSpec
    calibration: Calibration
    threshold: float  # on the calibrated score: a row at or above it is flagged
    trained_from: datetime | None  # the first and the last row fitted or validated on
    trained_until: datetime | None
    profile: Profile
    training: dict[str, Any] = field(default_factory=dict)  # provenance; scoring ignores it
    subject_scorer: SubjectScorer = field(default_factory=SubjectScorer)
    kind: ModelKind = "supervised"
    hash: str = ""  # SHA-256 of the whole file that it was loaded from

    def compute_probabilities(self, raw_scores: np.ndarray) -> np.ndarray:
        return self.calibration.compute_probabilities(raw_scores)
