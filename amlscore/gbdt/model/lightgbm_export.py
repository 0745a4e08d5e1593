"""Export of a forest in LightGBM's text model format."""

import json
import re
from collections.abc import Iterable, Sequence
from enum import IntFlag

import numpy as np

from amlscore.gbdt.data.bin_mapper import MISSING_BIN, BinMapper
from amlscore.gbdt.model.serialization import ForestState
from amlscore.gbdt.model.trees import Trees

type _Fields = dict[str, Iterable[object]]


class _DecisionType(IntFlag):
    CATEGORICAL = 1
    MISSING_GOES_LEFT = 2
    NAN_IS_MISSING = 8


def format_lightgbm_model(state: ForestState) -> str:
    """Return the text of a LightGBM model with the same raw scores and SHAP values."""
    bin_mapper = state.bin_mapper
    trees = [state.trees.get_tree(index) for index in range(state.trees.tree_count)]
    if not trees:
        trees = [Trees.allocate(0)._replace(leaf_counts=np.ones(1, np.int64))]
    # The format has no initial score, so it is added to the leaves of the first tree.
    trees[0] = trees[0]._replace(leaf_values=trees[0].leaf_values + state.init_score)
    tree_sections = [
        _format_section(f"Tree={index}", _build_tree_fields(tree, bin_mapper))
        for index, tree in enumerate(trees)
    ]
    header: _Fields = {
        "version": ["v4"],
        "num_class": [1],
        "num_tree_per_iteration": [1],
        "label_index": [0],
        "max_feature_idx": [len(bin_mapper) - 1],
        "objective": ["binary sigmoid:1"],
        "feature_names": _sanitize_feature_names(state.feature_names),
        "feature_infos": [
            _format_feature_info(bin_mapper, feature) for feature in range(len(bin_mapper))
        ],
        "tree_sizes": [len(section.encode()) for section in tree_sections],
    }
    # With these lists, readers encode the `category` columns of a pandas frame as training did.
    categories = [state.categories[feature] for feature in sorted(state.categories)]
    footer = f"end of trees\n\npandas_categorical:{json.dumps(categories or None)}\n"
    return "".join([_format_section("tree", header), *tree_sections, footer])


def _format_section(title: str, fields: _Fields) -> str:
    lines = [f"{key}={' '.join(map(str, values))}" for key, values in fields.items()]
    return "\n".join([title, *lines]) + "\n\n"


def _sanitize_feature_names(names: Sequence[str]) -> list[str]:
    """LightGBM splits names at whitespace, and rejects JSON punctuation and duplicates."""
    sanitized_names: dict[str, None] = {}
    for name in names:
        name = re.sub(r'[\s\0",:=\[\]{}]', "_", name) or "_"
        while name in sanitized_names:
            name += "_"
        sanitized_names[name] = None
    return list(sanitized_names)


def _format_feature_info(bin_mapper: BinMapper, feature: int) -> str:
    thresholds = bin_mapper[feature]
    if bin_mapper.is_categorical[feature]:
        return ":".join(str(int(category)) for category in [-1, *thresholds])
    return f"[{thresholds[1]}:{thresholds[-1]}]" if len(thresholds) > 1 else "[0:0]"


def _build_tree_fields(tree: Trees, bin_mapper: BinMapper) -> _Fields:
    split_thresholds = []
    decision_types = []
    category_bitsets: list[np.ndarray] = []
    right_masks = np.unpackbits(tree.right_bitsets, axis=1, bitorder="little")
    for feature, goes_right in zip(tree.split_features, right_masks, strict=True):
        thresholds = bin_mapper[feature]
        goes_left = goes_right[1 : len(thresholds) + 1] == 0
        decision_type = _DecisionType.NAN_IS_MISSING
        if bin_mapper.is_categorical[feature]:
            decision_type |= _DecisionType.CATEGORICAL
            split_thresholds.append(len(category_bitsets))
            category_bitsets.append(_build_bitset(thresholds[goes_left].astype(int)))
        else:
            if not goes_right[MISSING_BIN]:
                decision_type |= _DecisionType.MISSING_GOES_LEFT
            split_thresholds.append(np.append(thresholds, np.inf)[np.count_nonzero(goes_left)])
        decision_types.append(decision_type.value)
    children = _find_children(tree.split_leaves)
    internal_counts = _sum_over_subtrees(children, tree.leaf_counts)
    internal_sums = _sum_over_subtrees(children, tree.leaf_values * tree.leaf_counts)
    fields: _Fields = {
        "num_leaves": [len(tree.leaf_values)],
        "num_cat": [len(category_bitsets)],
        "split_feature": tree.split_features,
        "split_gain": tree.split_gains,
        "threshold": split_thresholds,
        "decision_type": decision_types,
        "left_child": children[:, 0],
        "right_child": children[:, 1],
        "leaf_value": tree.leaf_values,
        "leaf_count": tree.leaf_counts,
        "internal_value": internal_sums / internal_counts,
        "internal_count": internal_counts,
    }
    if category_bitsets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, category_bitsets)])
        fields["cat_threshold"] = np.concatenate(category_bitsets)
    return fields | {"shrinkage": [1]}


def _build_bitset(categories: np.ndarray) -> np.ndarray:
    """Return 32-bit words in which the bit of each of `categories` is set."""
    words = np.zeros(categories.max(initial=0) // 32 + 1, np.int64)
    np.bitwise_or.at(words, categories // 32, 1 << categories % 32)
    return words


def _find_children(split_leaves: np.ndarray) -> np.ndarray:
    """Return the (left, right) child of each split: a later split's index, or `~leaf`."""
    children = np.empty((len(split_leaves), 2), int)
    slot_by_leaf: dict[int, tuple[int, int]] = {}
    for split, leaf in enumerate(split_leaves.tolist()):
        if split > 0:
            children[slot_by_leaf[leaf]] = split
        children[split] = ~leaf, ~(split + 1)
        slot_by_leaf[leaf] = (split, 0)
        slot_by_leaf[split + 1] = (split, 1)
    return children


def _sum_over_subtrees(children: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return, for each split, the sum of `leaf_values` over the leaves below it."""
    # The leaves are appended in reverse, so the negative index `~leaf` addresses that leaf.
    sums = np.concatenate([np.zeros(len(children), leaf_values.dtype), leaf_values[::-1]])
    for split in reversed(range(len(children))):
        sums[split] = sums[children[split]].sum()
    return sums[: len(children)]
