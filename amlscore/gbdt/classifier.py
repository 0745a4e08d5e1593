"""`train` behind scikit-learn's estimator protocol.

scikit-learn is optional. Several error messages have the wording that its estimator checks require.
"""

import inspect
import warnings
from typing import Any, Self

import numpy as np

from amlscore.gbdt.data.frames import get_column_names, is_frame
from amlscore.gbdt.data.validation import as_weights
from amlscore.gbdt.model.forest import Forest
from amlscore.gbdt.params import as_params
from amlscore.gbdt.training.boosting import train

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import DataConversionWarning, NotFittedError

    _BASE_CLASSES: tuple[type, ...] = (ClassifierMixin, BaseEstimator)
except ImportError:
    _BASE_CLASSES = ()
    DataConversionWarning = UserWarning
    NotFittedError = AttributeError

# The defaults of LightGBM's and scikit-learn's classifiers, for lack of early stopping.
_DEFAULTS_WITHOUT_VALIDATION = {"num_boost_round": 100, "min_data_in_leaf": 20}


class GBDTClassifier(*_BASE_CLASSES):  # type: ignore[misc]
    """A binary classifier for arrays, sparse matrices and data frames.

    The arguments are those of `Params`, under any of LightGBM's aliases. None selects the engine's
    default, except that without `eval_set` there are 100 rounds and at least 20 rows in a leaf.

    Attributes:
        forest_: The fitted `Forest`.
        classes_: The two labels, sorted. The second is the positive class.
    """

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        num_leaves: int | None = None,
        max_depth: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        **params: Any,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.max_depth = max_depth
        self.random_state = random_state
        self.n_jobs = n_jobs
        self._other_params = params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. `deep` has no effect."""
        return {name: getattr(self, name) for name in _NAMED_PARAMS} | self._other_params

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. `fit` validates them."""
        for name, value in params.items():
            if name in _NAMED_PARAMS:
                setattr(self, name, value)
            else:
                self._other_params = self._other_params | {name: value}
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Fit to `X`, shape (rows, features), and `y`, shape (rows,), with any two distinct labels.

        `sample_weight` has shape (rows,). `eval_set` is a pair `(X, y)`, or a list of one pair,
        for early stopping.
        """
        X = _validate_features(X)
        y = _validate_labels(y)
        classes = _find_classes(y)
        if (
            sample_weight is not None
            and not as_weights(sample_weight, len(y), "sample_weight").any()
        ):
            raise ValueError("sample_weight must contain at least one non-zero weight.")
        valid = None if eval_set is None else _encode_eval_set(eval_set, classes)
        raw_params = {name: value for name, value in self.get_params().items() if value is not None}
        if isinstance(self.random_state, np.random.RandomState):
            raw_params["random_state"] = self.random_state.randint(2**31)
        params = as_params(raw_params)
        if valid is None:
            params = as_params(_DEFAULTS_WITHOUT_VALIDATION | params.model_dump(exclude_unset=True))
        self.forest_ = train(X, y == classes[1], params, valid=valid, weight=sample_weight)
        self.classes_ = classes
        self.n_features_in_ = len(self.forest_.feature_names)
        if is_frame(X):
            self.feature_names_in_ = np.array(get_column_names(X), object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of `classes_[1]`, shape (rows,)."""
        return self._get_forest().predict_raw(self._validate_prediction_input(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`, shape (rows, 2)."""
        probabilities = self._get_forest().predict(self._validate_prediction_input(X))
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable label of each row."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X)` against the labels `y`."""
        return float(np.average(self.predict(X) == _validate_labels(y), weights=sample_weight))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the total split gain."""
        gains = self._get_forest().importance("gain")
        return gains / (gains.sum() or 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _get_forest(self) -> Forest:
        if not hasattr(self, "forest_"):
            raise NotFittedError("This GBDTClassifier is not fitted yet. Call fit first.")
        return self.forest_

    def _validate_prediction_input(self, X: Any) -> Any:
        X = _validate_features(X)
        if not is_frame(X) and X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but GBDTClassifier is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X


_NAMED_PARAMS = inspect.getfullargspec(GBDTClassifier.__init__).kwonlyargs


def _validate_features(X: Any) -> Any:
    if is_frame(X):
        return X
    if not hasattr(X, "tocsc"):
        X = np.asarray(X)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}. Reshape your data to (rows, features).")
    if X.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    return X.astype(float) if X.dtype == object else X


def _validate_labels(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("GBDTClassifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y has shape {labels.shape}, expected (rows,).")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.trunc(labels))).all():
        raise ValueError("Unknown label type: y contains continuous, NaN or infinite values.")
    return labels


def _find_classes(labels: np.ndarray) -> np.ndarray:
    try:
        classes = np.unique(labels)
    except TypeError:
        raise ValueError("Unknown label type: y contains nulls or mixed types.") from None
    if len(classes) > 2:
        raise ValueError(f"Only binary classification is supported. y has {len(classes)} classes.")
    if len(classes) < 2:
        raise ValueError(f"y has {len(classes)} class, expected 2.")
    return classes


def _encode_eval_set(eval_set: Any, classes: np.ndarray) -> tuple[Any, np.ndarray]:
    pair = eval_set[0] if len(eval_set) == 1 else eval_set
    if len(pair) != 2 or isinstance(pair[0], tuple):
        raise ValueError("eval_set must be one pair (X, y).")
    labels = _validate_labels(pair[1])
    if not np.isin(labels, classes).all():
        raise ValueError("The y of eval_set contains labels that are not in the training y.")
    return _validate_features(pair[0]), labels == classes[1]
