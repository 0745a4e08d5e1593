"""Conversion between a forest and named arrays.

The array names are a stored format. Kernels do not check indices, so deserialization checks all.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from amlscore.gbdt.data.bin_mapper import BIN_COUNT, CATEGORY_LIMIT, BinMapper
from amlscore.gbdt.data.frames import Categories
from amlscore.gbdt.model.trees import Trees
from amlscore.gbdt.params import MAX_LEAVES

_TREE_FIELD_BY_ARRAY_NAME = {
    "starts": "split_offsets",
    "split_leaf": "split_leaves",
    "split_feature": "split_features",
    "split_gain": "split_gains",
    "goes_right": "right_bitsets",
    "leaf_value": "leaf_values",
    "leaf_count": "leaf_counts",
}


class ForestState(NamedTuple):
    """The stored attributes of a `Forest`."""

    trees: Trees
    init_score: float
    bin_mapper: BinMapper
    feature_names: list[str]
    history: list[float]
    categories: dict[int, Categories]


def serialize_forest(state: ForestState) -> dict[str, np.ndarray]:
    """Return copies of all arrays. `categories` is present only if a feature has any."""
    arrays = {
        name: getattr(state.trees, field) for name, field in _TREE_FIELD_BY_ARRAY_NAME.items()
    }
    arrays |= {
        "base": np.array([state.init_score]),
        "edges": state.bin_mapper.thresholds,
        "edge_starts": state.bin_mapper.offsets,
        "categorical": state.bin_mapper.is_categorical,
        "feature_names": _encode_json(state.feature_names),
        "history": np.array(state.history, float),
    }
    if state.categories:
        features = range(len(state.feature_names))
        arrays["categories"] = _encode_json([state.categories.get(index) for index in features])
    return {name: array.copy() for name, array in arrays.items()}


def deserialize_forest(stored_arrays: Mapping[str, np.ndarray]) -> ForestState:
    """Invert `serialize_forest`. Raises ValueError if the arrays do not describe a forest."""
    arrays = _copy_required_arrays(stored_arrays)
    trees = Trees(**{field: arrays[name] for name, field in _TREE_FIELD_BY_ARRAY_NAME.items()})
    bin_mapper = BinMapper(arrays["edges"], arrays["edge_starts"], arrays["categorical"])
    feature_count = len(bin_mapper)
    _validate_bin_mapper(bin_mapper)
    _validate_trees(trees, feature_count)
    base = arrays["base"]
    _require_valid(len(base) == 1 and np.isfinite(base[0]), "base must be one finite number")
    names = json.loads(arrays["feature_names"].tobytes())
    _require_valid(
        _is_list_of(names, str) and len(names) == feature_count,
        f"feature_names must be a JSON list of {feature_count} strings",
    )
    categories = {}
    if "categories" in stored_arrays:
        categories = _decode_categories(stored_arrays["categories"], feature_count)
    history = arrays["history"].tolist()
    return ForestState(trees, float(base[0]), bin_mapper, names, history, categories)


def _encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _is_list_of(value: Any, item_type: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _copy_required_arrays(stored_arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    empty_mapper = BinMapper.from_thresholds([], [])
    templates = serialize_forest(ForestState(Trees.concatenate([]), 0.0, empty_mapper, [], [], {}))
    arrays = {}
    for name, template in templates.items():
        _require_valid(name in stored_arrays, f"{name} is missing")
        array = np.array(stored_arrays[name], order="C")
        _require_valid(
            array.dtype == template.dtype,
            f"{name} has dtype {array.dtype}, expected {template.dtype}",
        )
        _require_valid(
            array.ndim == template.ndim and array.shape[1:] == template.shape[1:],
            f"{name} has shape {array.shape}, expected rows of shape {template.shape[1:]}",
        )
        arrays[name] = array
    return arrays


def _decode_categories(array: np.ndarray, feature_count: int) -> dict[int, Categories]:
    entries = json.loads(np.asarray(array).tobytes())
    _require_valid(
        _is_list_of(entries, list | None) and len(entries) == feature_count,
        f"categories must be a JSON list of {feature_count} lists or nulls",
    )
    categories = {index: entry for index, entry in enumerate(entries) if entry is not None}
    for index, entry in categories.items():
        _require_valid(
            (_is_list_of(entry, str) or _is_list_of(entry, float))
            and len(set(entry)) == len(entry),
            f"categories[{index}] must contain distinct strings or distinct floats",
        )
    return categories


def _validate_bin_mapper(bin_mapper: BinMapper) -> None:
    thresholds = bin_mapper.thresholds
    sizes = _get_segment_sizes("edge_starts", bin_mapper.offsets, len(thresholds), 0, BIN_COUNT - 1)
    _require_valid(
        len(sizes) == len(bin_mapper),
        f"edge_starts describes {len(sizes)} features, but categorical has {len(bin_mapper)}",
    )
    features = np.repeat(np.arange(len(bin_mapper)), sizes)
    is_increasing = ~np.isnan(thresholds)
    is_increasing[1:] &= (thresholds[1:] > thresholds[:-1]) | (features[1:] != features[:-1])
    _require_all("edges", thresholds, is_increasing, "increasing values within a feature")
    is_category = (thresholds >= 0) & (thresholds < CATEGORY_LIMIT)
    is_valid = is_category | ~bin_mapper.is_categorical[features]
    _require_all("edges", thresholds, is_valid, f"a category in [0, {CATEGORY_LIMIT - 1}]")


def _validate_trees(trees: Trees, feature_count: int) -> None:
    split_count = len(trees.split_leaves)
    sizes = _get_segment_sizes("starts", trees.split_offsets, split_count, 1, MAX_LEAVES - 1)
    expected_lengths = dict.fromkeys(["split_feature", "split_gain", "goes_right"], split_count)
    expected_lengths |= dict.fromkeys(["leaf_value", "leaf_count"], split_count + len(sizes))
    for name, expected in expected_lengths.items():
        length = len(getattr(trees, _TREE_FIELD_BY_ARRAY_NAME[name]))
        _require_valid(length == expected, f"{name} has length {length}, expected {expected}")
    split_indices = np.arange(split_count) - np.repeat(trees.split_offsets[:-1], sizes)
    leaves = trees.split_leaves
    is_existing_leaf = (leaves >= 0) & (leaves <= split_indices)
    _require_all("split_leaf", leaves, is_existing_leaf, "a leaf that exists before that split")
    features = trees.split_features
    is_feature = (features >= 0) & (features < feature_count)
    _require_all("split_feature", features, is_feature, f"a value in [0, {feature_count - 1}]")
    _require_all("leaf_value", trees.leaf_values, np.isfinite(trees.leaf_values), "a finite value")
    _require_all("leaf_count", trees.leaf_counts, trees.leaf_counts > 0, "a positive count")


def _get_segment_sizes(
    name: str, offsets: np.ndarray, total: int, min_size: int, max_size: int
) -> np.ndarray:
    _require_valid(
        len(offsets) and offsets[0] == 0 and offsets[-1] == total,
        f"{name} must start at 0 and end at {total}",
    )
    sizes = np.diff(offsets)
    is_valid = (sizes >= min_size) & (sizes <= max_size)
    _require_all(f"diff({name})", sizes, is_valid, f"a value in [{min_size}, {max_size}]")
    return sizes


def _require_all(name: str, values: np.ndarray, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        index = is_valid.argmin()
        _require_valid(False, f"{name}[{index}] is {values[index]}, expected {expected}")


def _require_valid(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(f"Invalid forest arrays: {message}.")
