"""Data sets on disk, so that each measurement can run in a new process."""

import pickle
from typing import Any, NamedTuple

lazy from tests.benchmarks import matrices

_MIN_TEST_ROWS = 300_000  # average precision on fewer positives would be noise


class BenchmarkSplit(NamedTuple):
    """Each part is a pair (X, y)."""

    fit: tuple[Any, Any]
    valid: tuple[Any, Any]
    test: tuple[Any, Any]
    categorical: list[int]


def generate_split(generate, row_count, column_count):
    """Split `row_count` generated rows 60/20/20, and extend a small test part with further rows."""
    fit_end = row_count * 6 // 10
    valid_end = row_count * 8 // 10
    X, y = generate(max(row_count, valid_end + _MIN_TEST_ROWS), column_count)
    parts = slice(fit_end), slice(fit_end, valid_end), slice(valid_end, None)
    return BenchmarkSplit(*((X[part], y[part]) for part in parts), categorical=[])


def compute_transaction_split(transactions_path):
    features, parts = matrices.compute_split_matrices(transactions_path)
    categorical = [index for index, feature in enumerate(features) if feature.categorical]
    return BenchmarkSplit(*parts, categorical)


def save_split(split, directory):
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "split.pickle").open("wb") as file:
        pickle.dump(split, file)


def load_split(directory):
    with (directory / "split.pickle").open("rb") as file:
        return pickle.load(file)
