"""The extra feature columns, addressed by the row indices of the sorted table."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from amlscore.ingest.extra_features.store import MAX_CHUNK_CELLS, ExtraFeatureStore
from amlscore.ingest.sources.base import SOURCE_ROW_ID
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace

_BLOCK_SIZE = 65_536
_MAX_READ_AMPLIFICATION = 4


class SortedExtraFeatures:
    """A view of `store`. `metadata` has the SOURCE_ROW_ID of each row of the sorted table.

    If the files are far from time order, reading any range of rows would scan all of them. The
    columns are then copied once into `workspace`, in the order of the table.
    """

    def __init__(
        self, store: ExtraFeatureStore, metadata: SegmentedTable, workspace: Workspace
    ) -> None:
        self._store = store
        self._metadata = metadata
        self._sorted_copies: dict[str, SegmentedTable] = {}
        if store.names and _is_scattered(metadata):
            row_ids = metadata.read([SOURCE_ROW_ID]).to_series().to_numpy()
            column_count = max(MAX_CHUNK_CELLS // len(row_ids), 1)
            for start in range(0, len(store.names), column_count):
                names = store.names[start : start + column_count]
                stored_frame = workspace.store_frame(
                    store.read_columns(names, row_ids, store.categorical_names)
                )
                self._sorted_copies |= dict.fromkeys(names, SegmentedTable([stored_frame]))

    @property
    def names(self) -> list[str]:
        return self._store.names

    def is_categorical(self, name: str) -> bool:
        """Whether the files hold categories in the column `name`."""
        return self._store.resolve_name(name) in self._store.categorical_names

    def read_columns(
        self,
        names: Sequence[str],
        row_indices: np.ndarray,
        string_names: Collection[str] | None,
        *,
        exact: bool,
    ) -> pl.DataFrame:
        """See `Transactions.read_extras`."""
        requested_names = {self._store.resolve_name(name): name for name in names}
        string_columns = self._store.categorical_names
        if string_names is not None:
            string_columns = frozenset(
                name for name, requested in requested_names.items() if requested in string_names
            )
        names_by_copy: dict[SegmentedTable, list[str]] = defaultdict(list)
        uncopied_names = []
        for name in requested_names:
            is_string = name in string_columns
            has_stored_dtype = is_string == (name in self._store.categorical_names)
            if name in self._sorted_copies and has_stored_dtype and (is_string or not exact):
                names_by_copy[self._sorted_copies[name]].append(name)
            else:
                uncopied_names.append(name)
        columns: dict[str, pl.Series] = {}
        for copy, copied_names in names_by_copy.items():
            columns |= copy.take(row_indices, copied_names).to_dict()
        if uncopied_names:
            row_ids = self._metadata.take(row_indices, [SOURCE_ROW_ID]).to_series().to_numpy()
            frame = self._store.read_columns(uncopied_names, row_ids, string_columns, exact=exact)
            columns |= frame.to_dict()
        return pl.DataFrame({alias: columns[name] for name, alias in requested_names.items()})


def _is_scattered(metadata: SegmentedTable) -> bool:
    """Whether reading the table block by block would read each block of the files many times."""
    read_count = 0
    file_blocks: set[int] = set()
    for _, segment in metadata.iter_segments([SOURCE_ROW_ID]):
        for table_block in segment.iter_slices(_BLOCK_SIZE):
            block_indices = (table_block.to_series() // _BLOCK_SIZE).unique()
            read_count += len(block_indices)
            file_blocks.update(block_indices)
    return read_count > _MAX_READ_AMPLIFICATION * len(file_blocks)
