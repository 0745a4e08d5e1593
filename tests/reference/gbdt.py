"""Slow reference implementations of the engine's kernels, without histograms or bundles."""

import math
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np


def find_bin(value, thresholds, is_categorical):
    if math.isnan(value):
        return 0
    if is_categorical:
        categories = list(thresholds)
        return categories.index(np.trunc(value)) + 1 if np.trunc(value) in categories else 0
    return sum(threshold == -math.inf or value > threshold for threshold in thresholds)


def bin_matrix(X, bin_mapper):
    """Return the bins of `X`, with shape (rows, features)."""
    features = [(bin_mapper[index], flag) for index, flag in enumerate(bin_mapper.is_categorical)]
    return np.array(
        [
            [find_bin(value, *feature) for value, feature in zip(row, features, strict=True)]
            for row in np.asarray(X, float)
        ]
    )


@dataclass
class Bundle:
    features: list = field(default_factory=list)
    rows: set = field(default_factory=set)
    conflict_count: int = 0


def find_bundles(rows_by_feature, bin_counts, max_conflict_count):
    bundles = []
    for feature in sorted(range(len(bin_counts)), key=lambda index: -len(rows_by_feature[index])):
        rows = set(rows_by_feature[feature])
        for bundle in bundles:
            fits = sum(bin_counts[member] for member in [*bundle.features, feature]) <= 255
            if fits and bundle.conflict_count + len(rows & bundle.rows) <= max_conflict_count:
                break
        else:
            bundle = Bundle()
            bundles.append(bundle)
        bundle.features.append(feature)
        bundle.conflict_count += len(rows & bundle.rows)
        bundle.rows |= rows
    return [bundle.features for bundle in bundles if len(bundle.features) > 1]


def compute_gradients_and_hessians(scores, labels, weights=1.0):
    probabilities = 1 / (1 + np.exp(-scores))
    return (probabilities - labels) * weights, probabilities * (1 - probabilities) * weights


def build_histogram(bins, row_stats):
    sums = np.zeros((256, row_stats.shape[1]), int)
    for bin_index, stats in zip(bins, row_stats, strict=True):
        sums[bin_index] += stats
    return sums


def is_routed_right(tree, split, row_bins):
    bin_index = int(row_bins[tree.split_features[split]])
    return bool(tree.right_bitsets[split, bin_index // 8] >> bin_index % 8 & 1)


def find_leaf(tree, row_bins):
    leaf = 0
    for split, split_leaf in enumerate(tree.split_leaves):
        if split_leaf == leaf and is_routed_right(tree, split, row_bins):
            leaf = split + 1
    return leaf


def list_trees(forest):
    return [forest.trees.get_tree(index) for index in range(forest.n_trees)]


def predict_raw(forest, X):
    bins = bin_matrix(X, forest.bin_mapper)
    scores = np.full(len(X), forest.init_score)
    for tree in list_trees(forest):
        scores += [tree.leaf_values[find_leaf(tree, row_bins)] for row_bins in bins]
    return scores


def compute_expected_depth(row_count):
    """Return c(n) of the isolation forest paper."""
    return 2 * sum(1 / index for index in range(1, row_count)) - 2 * (row_count - 1) / row_count


def compute_path_lengths(tree, bins):
    """Return the isolation path length of each row of `bins`, which `tree` was grown on."""
    depths = [0]
    for leaf in tree.split_leaves:
        depths[leaf] += 1
        depths.append(depths[leaf])
    leaves = [find_leaf(tree, row_bins) for row_bins in bins]
    return [depths[leaf] + compute_expected_depth(leaves.count(leaf)) for leaf in leaves]


def compute_shap_values(forest, X):
    """Compute Shapley values from their definition, over every subset of the features."""
    feature_count = len(forest.bin_mapper)
    subsets = [
        frozenset(subset)
        for size in range(feature_count + 1)
        for subset in combinations(range(feature_count), size)
    ]
    trees = list_trees(forest)
    result = np.zeros((len(X), feature_count + 1))
    for row_bins, shap_values in zip(bin_matrix(X, forest.bin_mapper), result, strict=True):
        expectations = {
            subset: sum(_compute_expectation(tree, row_bins, subset)[0] for tree in trees)
            for subset in subsets
        }
        shap_values[-1] = forest.init_score + expectations[frozenset()]
        for subset in subsets:
            for feature in set(range(feature_count)) - subset:
                weight = 1 / (feature_count * math.comb(feature_count - 1, len(subset)))
                difference = expectations[subset | {feature}] - expectations[subset]
                shap_values[feature] += weight * difference
    return result


def _compute_expectation(tree, row_bins, known_features, leaf=0, first_split=0):
    """Return a node's expected value given only `known_features`, and its training row count."""
    for split in range(first_split, len(tree.split_leaves)):
        if tree.split_leaves[split] == leaf:
            children = [
                _compute_expectation(tree, row_bins, known_features, child, split + 1)
                for child in (leaf, split + 1)
            ]
            values, counts = zip(*children, strict=True)
            if tree.split_features[split] not in known_features:
                return np.average(values, weights=counts), sum(counts)
            return values[1] if is_routed_right(tree, split, row_bins) else values[0], sum(counts)
    return tree.leaf_values[leaf], tree.leaf_counts[leaf]


@dataclass
class Leaf:
    rows: np.ndarray
    depth: int
    min_value: float
    max_value: float
    value: float = 0.0


class ExhaustiveGrower:
    """Grows one tree by evaluating every split directly on the rows, in float64."""

    def __init__(self, bins, bin_mapper, gradients, hessians, params):
        self.bins = bins
        self.bin_mapper = bin_mapper
        self.gradients = gradients
        self.hessians = hessians
        self.params = params

    def compute_score_updates(self):
        """Return the value that the tree adds to each row's raw score."""
        params = self.params
        max_step = params.max_delta_step or math.inf
        leaves = [Leaf(np.arange(len(self.bins)), 0, -max_step, max_step)]
        while len(leaves) < params.num_leaves:
            splits = [(leaf, *split) for leaf in leaves for split in self._iter_splits(leaf)]
            if not splits:
                break
            if params.grow_policy == "level_wise":
                min_depth = min(leaf.depth for leaf, _, _ in splits)
                splits = [split for split in splits if split[0].depth == min_depth]
            parent, _, children = max(splits, key=lambda split: split[1])
            leaves = [leaf for leaf in leaves if leaf is not parent] + children
        updates = np.zeros(len(self.bins))
        for leaf in leaves:
            updates[leaf.rows] = leaf.value * params.learning_rate
        return updates

    def _iter_splits(self, leaf):
        """Yield `(gain, children)` for each allowed split."""
        params = self.params
        if 0 < params.max_depth <= leaf.depth:
            return
        _, parent_score = self._fit_leaf(leaf.rows, leaf, params.lambda_l2)
        for feature, sign in enumerate(params.monotone_constraints or [0] * len(self.bin_mapper)):
            for left_bins, l2 in self._iter_left_bins(leaf, feature):
                is_left = np.isin(self.bins[leaf.rows, feature], left_bins)
                sides = leaf.rows[is_left], leaf.rows[~is_left]
                if min(map(len, sides)) < params.min_data_in_leaf:
                    continue
                if (
                    min(self.hessians[rows].sum() for rows in sides)
                    < params.min_sum_hessian_in_leaf
                ):
                    continue
                left_value, left_score = self._fit_leaf(sides[0], leaf, l2)
                right_value, right_score = self._fit_leaf(sides[1], leaf, l2)
                gain = left_score + right_score - parent_score
                if gain <= params.min_gain_to_split or sign * (right_value - left_value) < 0:
                    continue
                left = Leaf(sides[0], leaf.depth + 1, leaf.min_value, leaf.max_value, left_value)
                right = Leaf(sides[1], leaf.depth + 1, leaf.min_value, leaf.max_value, right_value)
                if sign != 0:
                    lower, upper = (left, right) if sign > 0 else (right, left)
                    lower.max_value = (left_value + right_value) / 2
                    upper.min_value = lower.max_value
                yield gain, [left, right]

    def _iter_left_bins(self, leaf, feature):
        """Yield the bins of each candidate left child, and the L2 penalty of that split."""
        params = self.params
        max_bin = self.bin_mapper.max_bin_indices[feature]
        if not self.bin_mapper.is_categorical[feature]:
            for threshold in range(1, max_bin + 1):
                yield range(1, threshold + 1), params.lambda_l2
                yield range(threshold + 1), params.lambda_l2
        elif max_bin <= params.max_cat_to_onehot:
            for category in range(max_bin + 1):
                yield [category], params.lambda_l2
        else:
            for categories in self._iter_category_sets(leaf, feature):
                yield categories, params.lambda_l2 + params.cat_l2

    def _iter_category_sets(self, leaf, feature):
        params = self.params
        column = self.bins[leaf.rows, feature]
        members = {category: leaf.rows[column == category] for category in np.unique(column)}

        def compute_sort_key(category):
            rows = members[category]
            return self.gradients[rows].sum() / (self.hessians[rows].sum() + params.cat_smooth)

        categories = [
            category for category in members if len(members[category]) >= params.cat_smooth
        ]
        categories.sort(key=compute_sort_key)
        for order in (categories, categories[::-1]):
            previous_count = 0
            for length in range(1, min(params.max_cat_threshold, (len(categories) + 1) // 2) + 1):
                count = sum(len(members[category]) for category in order[:length])
                group_size = min(count - previous_count, len(column) - count)
                if group_size >= params.min_data_per_group and count >= params.min_data_in_leaf:
                    previous_count = count
                    yield order[:length]

    def _fit_leaf(self, rows, parent, l2):
        """Return the value and the score of a leaf with `rows`, within the parent's bounds."""
        gradient = self.gradients[rows].sum()
        hessian = self.hessians[rows].sum() + l2
        gradient = np.sign(gradient) * max(abs(gradient) - self.params.lambda_l1, 0)
        value = np.clip(-gradient / hessian, parent.min_value, parent.max_value)
        return value, -(2 * gradient * value + hessian * value**2)
