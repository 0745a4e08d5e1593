"""Sampling the features of one tree, and packing their columns into column blocks.

Only the columns of sampled features are copied into the `TrainingSample`, so the histogram loop
needs no test for unused columns. The packing does not affect the model.
"""

from typing import NamedTuple

import numpy as np

from amlscore.core.jit.decorators import kernel
from amlscore.gbdt.data.dataset import Dataset
from amlscore.gbdt.training.gradient_stats import BLOCK_COLUMNS
from amlscore.gbdt.training.hash_rng import derive_random_key
from amlscore.gbdt.training.histogram import COLUMN_GROUP_SIZE, COLUMN_STRIDE
from amlscore.gbdt.training.split_gain import FEATURE_SHIFT
from amlscore.gbdt.training.splitting import SPLIT_FEATURE_DTYPE


class FeatureSample(NamedTuple):
    """The sampled features. A block's columns after the first with `bin_counts` 0 are unused."""

    features: np.ndarray  # SPLIT_FEATURE_DTYPE, sorted by `column`, which counts packed columns
    feature_positions: np.ndarray  # the position in `features` of each sampled feature index
    block_offsets: np.ndarray  # (block + 1,): the range of each block in `features`
    source_columns: np.ndarray  # (block, BLOCK_COLUMNS): the dataset's column
    bin_counts: np.ndarray  # (block, BLOCK_COLUMNS): the number of bundled bins


class FeatureSampler:
    """Draws the `FeatureSample` of each round. `monotone_signs` has -1, 0 or 1 for each feature."""

    def __init__(
        self,
        dataset: Dataset,
        seed: int,
        feature_fraction: float,
        monotone_signs: list[int],
        thread_count: int,
    ) -> None:
        layout = dataset.layout
        self._seed = seed
        self._sample_size = max(round(feature_fraction * len(layout)), 1)
        features = np.zeros(len(layout), SPLIT_FEATURE_DTYPE)
        for field in layout.dtype.names or ():
            features[field] = layout[field]
        features["split_code"] = np.arange(len(layout)) << FEATURE_SHIFT
        features["split_code"] |= np.array(monotone_signs) + 1
        features["is_categorical"] = dataset.bin_mapper.is_categorical
        self._features = features[np.argsort(layout["column"], kind="stable")]

        max_column_count = min(self._sample_size, len(dataset.bundled_bins))
        self._block_width = _choose_block_width(max_column_count, thread_count)
        self.max_block_count = -(-max_column_count // self._block_width)
        self._buffers = FeatureSample(
            features=np.zeros(len(layout), SPLIT_FEATURE_DTYPE),
            feature_positions=np.zeros(len(layout), np.int64),
            block_offsets=np.zeros(len(layout) + 1, np.int64),
            source_columns=np.zeros((self.max_block_count, BLOCK_COLUMNS), np.uint32),
            bin_counts=np.zeros((self.max_block_count, BLOCK_COLUMNS), np.int64),
        )

    def draw_sample(self, round_index: int) -> FeatureSample:
        """Return the features of one round. The next call overwrites the result."""
        generator = np.random.PCG64(derive_random_key(self._seed, "features", round_index))
        random_keys = generator.random_raw(len(self._features))
        is_sampled = np.zeros(len(random_keys), bool)
        is_sampled[random_keys.argsort(kind="stable")[: self._sample_size]] = True
        buffers = self._buffers
        block_count = _pack_columns(self._features, is_sampled, self._block_width, buffers)
        return buffers._replace(
            source_columns=buffers.source_columns[:block_count],
            bin_counts=buffers.bin_counts[:block_count],
        )


def _choose_block_width(column_count: int, thread_count: int) -> int:
    """Return the largest width that gives every thread about the same number of blocks."""
    block_count = -(-column_count // (BLOCK_COLUMNS * thread_count)) * thread_count
    return -(-column_count // (block_count * COLUMN_GROUP_SIZE)) * COLUMN_GROUP_SIZE


@kernel
def _pack_columns(
    all_features: np.ndarray, is_sampled: np.ndarray, block_width: int, sample: FeatureSample
) -> int:
    """Fill `sample` from `all_features`, which are sorted by column. Return the block count."""
    for block in range(len(sample.bin_counts)):
        for block_column in range(BLOCK_COLUMNS):
            sample.bin_counts[block, block_column] = 0
    position = 0
    column_count = 0
    previous_column = -1
    block = 0
    for index in range(len(all_features)):
        feature_index = all_features[index].split_code >> FEATURE_SHIFT
        if not is_sampled[feature_index]:
            continue
        sample.features[position] = all_features[index]
        feature = sample.features[position]
        if feature.column != previous_column:
            column_count += 1
            previous_column = feature.column
        block, block_column = divmod(column_count - 1, block_width)
        sample.source_columns[block, block_column] = feature.column
        sample.bin_counts[block, block_column] = max(
            sample.bin_counts[block, block_column], feature.max_bin + feature.bin_offset + 1
        )
        feature.column = block * BLOCK_COLUMNS + block_column
        feature.histogram_offset = feature.column * COLUMN_STRIDE + feature.bin_offset
        sample.feature_positions[feature_index] = position
        position += 1
        sample.block_offsets[block + 1] = position
    return block + 1
