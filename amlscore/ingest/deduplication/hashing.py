"""Stable 64-bit hashes of ids and rows.

The scoring state stores them, so they must never change, which Polars does not promise of its own
hashes. They are not cryptographic.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from amlscore.core.thread_pool import parallel_map

_CHUNK_SIZE = 32_768  # keeps the temporary arrays in the CPU cache
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 step to 64-bit `values`. It is a bijection, so it has no collisions."""
    mixed = np.empty(len(values), np.uint64)
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = mixed[start : start + _CHUNK_SIZE]
        np.add(values[start : start + _CHUNK_SIZE].view(np.uint64), _GOLDEN_GAMMA, out=chunk)
        chunk ^= chunk >> np.uint64(30)
        chunk *= np.uint64(0xBF58476D1CE4E5B9)
        chunk ^= chunk >> np.uint64(27)
        chunk *= np.uint64(0x94D049BB133111EB)
        chunk ^= chunk >> np.uint64(31)
    return mixed


def hash_ids(ids: pl.Series) -> np.ndarray:
    """Hash Int64 or String `ids`. The number 12 and the string `12` are equal; `012` differs."""
    if ids.dtype == pl.Int64:
        return mix_bits(ids.fill_null(0).to_numpy())
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.null_count() == len(ids):
        return hash_strings(ids)
    hashes = mix_bits(numbers.fill_null(0).to_numpy())
    has_leading_zero = (ids.str.starts_with("0") & (ids != "0")) | ids.str.starts_with("-0")
    has_redundant_sign = (ids < "0") & (numbers >= 0)
    text_indices = (has_leading_zero | has_redundant_sign | numbers.is_null()).arg_true()
    hashes[text_indices.to_numpy()] = hash_strings(ids[text_indices])
    return hashes


def hash_strings(texts: pl.Series) -> np.ndarray:
    """Hash the length and then the UTF-8 bytes of `texts`, 8 at a time. Null equals ""."""
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _CHUNK_SIZE):
        chunk = texts.slice(start, _CHUNK_SIZE).fill_null("")
        remaining_bytes = chunk.str.len_bytes().to_numpy().astype(np.int64)
        data = chunk.str.join("").cast(pl.Binary).item() + bytes(8)
        # This view has a uint64 at every byte offset, so one gather reads 8 bytes of each string.
        unaligned_values = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        offsets = np.cumsum(remaining_bytes) - remaining_bytes
        row_indices = np.arange(start, start + len(chunk))
        states = mix_bits(mix_bits(remaining_bytes))
        while len(row_indices):
            masks = _LOW_BYTE_MASKS[np.minimum(remaining_bytes, 8)]
            states = mix_bits(states ^ (unaligned_values[offsets] & masks))
            offsets += 8
            remaining_bytes -= 8
            is_done = remaining_bytes <= 0
            if is_done.any():
                hashes[row_indices[is_done]] = states[is_done]
                states = states[~is_done]
                offsets = offsets[~is_done]
                remaining_bytes = remaining_bytes[~is_done]
                row_indices = row_indices[~is_done]
    return hashes


def hash_rows(columns: Iterable[pl.Series], row_count: int) -> np.ndarray:
    """Hash `row_count` rows of String, Float64 and 64-bit integer or time `columns`, in order."""
    hashes = np.zeros(row_count, np.uint64)
    for values in parallel_map(_encode_column, columns):
        hashes = mix_bits(hashes ^ values)
    return hashes


def _encode_column(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        return hash_strings(column)
    if column.dtype == pl.Float64:
        return (column.fill_null(0).to_numpy() + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    return column.to_physical().fill_null(0).to_numpy().view(np.uint64)
