from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from amlscore import gbdt
from tests.gbdt.helpers import (
    CATEGORICAL_COLUMNS,
    assert_same_model,
    build_dataset,
    make_mixed_dataset,
    train_forest,
)
from tests.reference import gbdt as reference

X, Y = make_mixed_dataset(3000, one_hot_count=40)


def test_groups_and_blocks_give_the_model_of_the_whole_matrix():
    left = gbdt.Binner.fit(X[:, :20], categorical=CATEGORICAL_COLUMNS)
    right = gbdt.Binner.fit(X[:, 20:])
    batches = [left.transform(batch) for batch in np.split(X[:, :20], [1, 1, 1700])]
    dataset = gbdt.Dataset([batches, [right.transform(np.asfortranarray(X[:, 20:]))]])
    forest = train_forest(dataset, Y)
    assert_same_model(forest, train_forest(X, Y))
    assert (forest.predict_raw(dataset) == forest.predict_raw(X)).all()


def test_take_and_values_preserve_bins():
    dataset = build_dataset(X, categorical=CATEGORICAL_COLUMNS)
    rows = np.arange(5, 3000, 17)
    values = dataset.take(rows).values()
    assert (
        reference.bin_matrix(values, dataset.bin_mapper)
        == reference.bin_matrix(X[rows], dataset.bin_mapper)
    ).all()
    assert not (values < X[rows]).any()
    with pytest.raises(ValueError, match=r"in \[0, 2999\]"):
        dataset.take([3000])


def make_noncanonical_csc(matrix):
    """Return a duck-typed CSC matrix with descending rows and each value stored as two halves."""
    columns = [np.repeat(np.flatnonzero(column)[::-1], 2) for column in matrix.T]
    data = np.concatenate([matrix[rows, index] / 2 for index, rows in enumerate(columns)])
    indptr = np.cumsum([0, *map(len, columns)])
    indices = np.concatenate(columns)
    return SimpleNamespace(data=data, indices=indices, indptr=indptr, shape=matrix.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda matrix: matrix.astype(">f8"),
        lambda matrix: np.repeat(matrix, 2, axis=1)[:, ::2],
        lambda matrix: matrix[::-1].copy()[::-1],
        sparse.csc_matrix,
        sparse.csr_array,
        make_noncanonical_csc,
    ],
)
def test_matrix_format_does_not_change_model(convert):
    mostly_missing = np.where(X[:, 3] == 0, np.nan, X[:, 3] - 1)
    matrix = np.column_stack([X, mostly_missing])
    forest = train_forest(convert(matrix), Y, bin_construct_sample_cnt=1000)
    assert_same_model(forest, train_forest(matrix, Y, bin_construct_sample_cnt=1000))
    assert (forest.predict(convert(matrix)) == forest.predict(matrix)).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
def test_numeric_dtype_does_not_change_model(dtype):
    assert_same_model(
        train_forest(X[:, 6:].astype(dtype), Y, 3, ()), train_forest(X[:, 6:], Y, 3, ())
    )


def test_mismatched_blocks_and_datasets_raise():
    first = gbdt.Binner.fit(X[:100])
    second = gbdt.Binner.fit(X[100:])
    with pytest.raises(ValueError, match="one binner"):
        gbdt.Dataset([[first.transform(X), second.transform(X)]])
    with pytest.raises(ValueError, match="row counts"):
        gbdt.Dataset([[first.transform(X)], [first.transform(X[:5])]])
    with pytest.raises(ValueError, match="same binners"):
        gbdt.train(build_dataset(X), Y, valid=(build_dataset(X[:100]), Y[:100]))
    with pytest.raises(ValueError, match="built with max_bin 255"):
        gbdt.train(build_dataset(X), Y, {"max_bin": 15})
    with pytest.raises(ValueError, match="binners used in training"):
        train_forest(X, Y).predict(build_dataset(X[:100]))


def test_out_of_range_sparse_index_raises():
    invalid_matrix = SimpleNamespace(data=[1.0], indices=[7], indptr=[0, 1], shape=(2, 1))
    with pytest.raises(ValueError, match="CSC"):
        gbdt.train(invalid_matrix, [0, 1])
