"""The transaction scores of earlier runs, from which subject scores are pooled.

Each recent day has one file with the fixed-point log-odds of its scored rows. A row is identified
by its key and timestamp, so a corrected row replaces its earlier score, and the files hold no
account or customer id. The state table `score_days` lists the files.
"""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.hashing import mix_bits
from amlscore.scoring.state.files import guard_state_read, write_array
from amlscore.scoring.state.scored_index import mask_members, split_by_day

SCORE_DAYS_SCHEMA = pl.Schema(
    {"day": pl.Date(), "generation": pl.Int64(), "score_scale": pl.String()}
)
UNSCORED = np.iinfo(np.int32).min
_RECORD_DTYPE = np.dtype([("row_id", "<u8"), ("log_odds", "<i4")])


def list_score_files(directory: Path, score_days: pl.DataFrame) -> list[Path]:
    """Return the files in the state `directory` that the table `score_days` refers to."""
    records = score_days.select("day", "generation").iter_rows()
    return [_get_path(directory, day, generation) for day, generation in records]


class ScoreHistory:
    """The stored scores that are comparable with those of the current model.

    Scores of another `score_scale` are ignored, and are dropped by the next `build_table`. The
    methods take the `keys` and the sorted `times` of whole days of loaded rows.
    """

    def __init__(self, directory: Path, score_days: pl.DataFrame, score_scale: str) -> None:
        self._directory = directory
        self._score_scale = score_scale
        comparable_days = score_days.filter(score_scale=score_scale).select("day", "generation")
        self._generations: dict[date, int] = dict(comparable_days.iter_rows())

    def read_log_odds(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the int32 log-odds of each row, or UNSCORED."""
        log_odds = np.full(len(keys), UNSCORED, np.int32)
        for day, span in split_by_day(times):
            if day not in self._generations:
                continue
            records = self._read_records(day)
            row_ids = _compute_row_ids(keys[span], times[span])
            if np.array_equal(row_ids, records["row_id"]):
                log_odds[span] = records["log_odds"]
                continue
            records = records[records["row_id"].argsort()]
            indices = records["row_id"].searchsorted(row_ids).clip(max=len(records) - 1)
            matches = records[indices]
            log_odds[span] = np.where(matches["row_id"] == row_ids, matches["log_odds"], UNSCORED)
        return log_odds

    def write_day(
        self, keys: np.ndarray, times: np.ndarray, log_odds: np.ndarray, generation: int
    ) -> None:
        """Store the `log_odds` of one day's rows. Stored rows that are not loaded are kept."""
        day = times[0].astype("M8[D]").item()
        is_scored = log_odds != UNSCORED
        records = np.empty(is_scored.sum(), _RECORD_DTYPE)
        records["row_id"] = _compute_row_ids(keys[is_scored], times[is_scored])
        records["log_odds"] = log_odds[is_scored]
        if day in self._generations:
            stored = self._read_records(day)
            is_loaded = mask_members(stored["row_id"].copy(), records["row_id"].copy())
            records = np.concatenate([records, stored[~is_loaded]])
        write_array(_get_path(self._directory, day, generation), records)
        self._generations[day] = generation

    def build_table(self, first_day: date) -> pl.DataFrame:
        """Return the state table `score_days`, without the days before `first_day`."""
        records = [
            (day, generation, self._score_scale)
            for day, generation in sorted(self._generations.items())
            if day >= first_day
        ]
        return pl.DataFrame(records, SCORE_DAYS_SCHEMA, orient="row")

    def _read_records(self, day: date) -> np.ndarray:
        path = _get_path(self._directory, day, self._generations[day])
        with guard_state_read(path):
            return np.load(path, allow_pickle=False)


def _get_path(directory: Path, day: date, generation: int) -> Path:
    return directory / f"scores-{day}-{generation}.npy"


def _compute_row_ids(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    return mix_bits(keys ^ mix_bits(times.view(np.uint64)))
