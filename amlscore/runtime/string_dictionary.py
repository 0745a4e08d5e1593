"""Dictionary encoding of repetitive strings, such as account numbers."""

import threading
from collections.abc import Sequence

import numpy as np
import polars as pl

from amlscore.core.thread_pool import parallel_map
lazy from amlscore.runtime import hash_table

NULL_CODE = -1
BYTES_PER_ENTRY = 80  # up to four slots of the hash table, and a short string
_CHUNK_SIZE = 65_536  # values; the table grows between chunks
_MAX_LOAD_FACTOR = 0.6


class StringDictionary:
    """Assigns the codes 0, 1, ... to strings, in an order that no result may depend on.

    Strings are identified by 96 bits of two hashes, so that a lookup reads one cache line. Among a
    billion distinct strings, the probability of any collision is below 1e-11. With many distinct
    values, this is about ten times faster than a Polars Categorical.
    """

    def __init__(self) -> None:
        self._values = pl.Series([None], dtype=pl.String)  # by code + 1
        self._slots: np.ndarray | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._values) - 1

    def __reduce__(self) -> tuple[object, ...]:
        """Hashes can differ between processes, so a copy builds its own table if it needs one."""
        return StringDictionary, (), {"_values": self._values}

    @property
    def values(self) -> pl.Series:
        """The string of each code."""
        return self._values.slice(1)

    def encode_strings(self, strings: pl.Series) -> np.ndarray:
        """Return the int32 code of each of `strings`, or NULL_CODE. New strings are added."""
        if strings.has_nulls():
            codes = np.full(len(strings), NULL_CODE, np.int32)
            codes[strings.is_not_null().to_numpy()] = self.encode_strings(strings.drop_nulls())
            return codes
        fingerprints = _compute_fingerprints(strings)
        with self._lock:
            if self._slots is None:
                self._assign_codes(*_compute_fingerprints(self.values), used_count=0)
            codes, new_indices = self._assign_codes(*fingerprints, used_count=len(self))
            if len(new_indices):
                # Concatenation copies the bytes, so the entries do not keep `strings` in memory.
                new_values = strings[new_indices] + ""
                self._values = pl.concat([self._values, new_values], rechunk=True)
        return codes

    def narrow_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return `codes` as int8 if this dictionary is that small, or else as they are."""
        return codes.astype(np.int8) if len(self) <= np.iinfo(np.int8).max else codes

    def decode_strings(self, codes: np.ndarray) -> pl.Series:
        return self._values.gather(pl.Series(np.add(codes, 1, dtype=np.int32).view(np.uint32)))

    def find_matches(
        self, code_arrays: Sequence[np.ndarray], values: pl.Series
    ) -> list[np.ndarray]:
        """Return, for each of `code_arrays`, the indices at which it encodes one of `values`."""
        is_marked = self._values.is_in(values.implode()).fill_null(False).to_numpy(writable=True)

        def find_indices(codes: np.ndarray) -> np.ndarray:
            indices = np.empty(len(codes), np.int64)
            count = hash_table.find_marked_codes(_as_readonly(codes, np.int32), is_marked, indices)
            return indices[:count].copy()

        return parallel_map(find_indices, code_arrays)

    def _assign_codes(
        self, hashes: np.ndarray, checks: np.ndarray, *, used_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the code of each fingerprint, and the index of the first of each new one."""
        codes = np.empty(len(hashes), np.int32)
        new_indices = np.empty(len(hashes), np.int64)
        new_count = 0
        self._reserve_slots(used_count)
        for start in range(0, len(hashes), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            slots = self._reserve_slots(used_count + new_count + len(hashes[chunk]))
            indices = new_indices[new_count:]
            count = hash_table.assign_codes(
                slots, used_count + new_count, hashes[chunk], checks[chunk], codes[chunk], indices
            )
            indices[:count] += start
            new_count += count
        return codes, new_indices[:new_count]

    def _reserve_slots(self, entry_count: int) -> np.ndarray:
        slot_count = 1 << int(entry_count / _MAX_LOAD_FACTOR).bit_length()
        if self._slots is None or len(self._slots) < slot_count:
            slots = np.zeros(slot_count, hash_table.SLOT)
            if self._slots is not None:
                hash_table.copy_slots(self._slots, slots)
            self._slots = slots
        return self._slots


def _compute_fingerprints(strings: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    hashes, checks = (_as_readonly(strings.hash(seed).to_numpy(), np.uint64) for seed in (1, 2))
    return hashes, checks


def _as_readonly(array: np.ndarray, dtype: type) -> np.ndarray:
    """Numba would compile a kernel again for a writable array."""
    view: np.ndarray = array.astype(dtype, copy=False).view()
    view.flags.writeable = False
    return view
