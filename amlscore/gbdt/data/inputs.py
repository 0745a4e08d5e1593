"""The training inputs `X` and `valid`, converted to binned datasets."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from amlscore.gbdt.data.binner import Binner
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.data.frames import (
    Categories,
    encode_frame,
    get_column_names,
    is_frame,
    learn_categories,
    make_default_names,
    match_frame_to_features,
)
from amlscore.gbdt.data.matrices import Matrix, as_matrix
from amlscore.gbdt.params import Params, categorical_columns

_ELEMENTS_PER_BLOCK = 2**26


class TrainingInput(NamedTuple):
    """A validated training `X` that is not yet binned, unless it is a `Dataset`."""

    data: Dataset | Matrix
    row_count: int
    feature_names: list[str]
    categories: dict[int, Categories]
    column_names: list[str] | None  # if `X` is a frame

    @classmethod
    def from_arguments(
        cls, X: Any, feature_names: Sequence[str] | None, params: Params
    ) -> TrainingInput:
        column_names = None
        categories = {}
        if is_frame(X):
            column_names = get_column_names(X)
            categories = learn_categories(X, params.max_bin)
            X = encode_frame(X, column_names, categories)
        data = X if isinstance(X, Dataset) else as_matrix(X)
        shape = (data.n_rows, data.n_features) if isinstance(data, Dataset) else data.shape
        if feature_names is None:
            feature_names = column_names or make_default_names(shape[1])
        names = [str(name) for name in feature_names]
        if not len(names) == len(set(names)) == shape[1]:
            raise ValueError(
                f"feature_names has {len(names)} names, {len(set(names))} of them distinct, "
                f"expected {shape[1]} distinct names."
            )
        return cls(data, shape[0], names, categories, column_names)

    def build_datasets(
        self,
        params: Params,
        categorical: Iterable[int],
        valid_X: Any = None,
        *,
        resolve_tails: bool = False,
    ) -> tuple[Dataset, Dataset | None]:
        """Bin the training rows and, with the same bins, the optional validation rows."""
        categorical = {*categorical, *categorical_columns(params, self.feature_names)}
        if valid_X is not None and isinstance(valid_X, Dataset) != isinstance(self.data, Dataset):
            raise ValueError("X and the validation X must both be datasets, or neither.")
        if isinstance(self.data, Dataset):
            _validate_datasets(self.data, valid_X, params, categorical)
            return self.data, valid_X
        binner = Binner.fit(
            self.data, params, categorical | self.categories.keys(), resolve_tails=resolve_tails
        )
        valid_dataset = None
        if valid_X is not None:
            valid_dataset = _build_dataset(binner, self._convert_valid_input(valid_X), None)
        return _build_dataset(binner, self.data, params), valid_dataset

    def _convert_valid_input(self, valid_X: Any) -> Matrix:
        if not is_frame(valid_X):
            return as_matrix(valid_X, len(self.feature_names))
        if self.column_names:
            return encode_frame(valid_X, self.column_names, self.categories)
        return match_frame_to_features(valid_X, self.feature_names, self.categories)


def _validate_datasets(
    dataset: Dataset, valid_dataset: Dataset | None, params: Params, categorical: set[int]
) -> None:
    for name, value in dataset.fixed_params.items():
        if getattr(params, name) != value:
            raise ValueError(
                f"{name} is {getattr(params, name)}, but the dataset was built with {name} {value}."
            )
    if undeclared := categorical - set(np.flatnonzero(dataset.bin_mapper.is_categorical)):
        raise ValueError(
            f"Feature {undeclared.pop()} is numeric in the dataset. "
            "Pass it to Binner.fit as categorical."
        )
    if valid_dataset is not None and valid_dataset.bin_mapper != dataset.bin_mapper:
        raise ValueError("The validation dataset must come from the same binners as X.")


def _build_dataset(binner: Binner, matrix: Matrix, params: Params | None) -> Dataset:
    if not isinstance(matrix, np.ndarray):
        return Dataset([[binner.transform(matrix)]], params)
    block_size = max(_ELEMENTS_PER_BLOCK // matrix.shape[1], 1)
    starts = range(0, max(len(matrix), 1), block_size)
    blocks = [binner.transform(matrix[start : start + block_size]) for start in starts]
    return Dataset([blocks], params)
