from datetime import date, datetime

import numpy as np
import polars as pl

from amlscore.ingest.deduplication.versions import SIGNATURE_SCHEMA
from amlscore.scoring.selection.row_identity import find_old_subset
from amlscore.scoring.state.scored_index import DayUpdate, ScoredIndex, compute_version_ids

NO_IDS = np.empty(0, np.uint64)


def build_update(day, *keys, content_hash=7, replaced=NO_IDS):
    records = [(key, datetime(day.year, day.month, day.day), content_hash, 5) for key in keys]
    return {day: DayUpdate(pl.DataFrame(records, SIGNATURE_SCHEMA, orient="row"), replaced)}


def apply_updates(scored, updates, generation, current_day=date(2025, 1, 31)):
    return scored.apply_updates(
        updates, generation=generation, remember_days=2, current_day=current_day
    )


def test_superseded_version_stays_in_key_file_but_not_in_digest(tmp_path):
    day = date(2025, 1, 1)
    first = build_update(day, 2**64 - 1, 3)
    scored = apply_updates(ScoredIndex(tmp_path), first, 1)
    replaced = compute_version_ids(first[day].added.tail(1))
    scored = apply_updates(scored, build_update(day, 3, content_hash=9, replaced=replaced), 2)
    scored = ScoredIndex.from_frame(tmp_path, scored.to_frame())
    assert scored.read_rows(day).drop("timestamp").rows() == [
        (2**64 - 1, 7, 5, False),
        (3, 7, 5, True),
        (3, 9, 5, False),
    ]
    digest = scored.days[day]
    assert (digest.row_count, digest.key_sum, digest.content_sum) == (2, 2, 16)


def test_stray_days_do_not_count_towards_remember_days(tmp_path):
    all_days = [date(2025, 1, 1), date(2025, 1, 2), date(2025, 1, 3), date(2052, 1, 1)]
    updates = {}
    for key, day in enumerate(all_days):
        updates |= build_update(day, key)
    scored = apply_updates(ScoredIndex(tmp_path), updates, 1)
    assert list(scored.key_files) == all_days[1:]
    assert scored.retained_from == datetime(2025, 1, 2)
    assert scored.get_latest_time(datetime(2025, 1, 31)) == datetime(2025, 1, 3)


def test_find_old_subset_uses_candidates_or_single_difference():
    keys = np.array([2**64 - 1, 10, 200, 3000], np.uint64)
    assert find_old_subset(keys, 3, 3009, []).tolist() == [True, True, False, True]
    candidates = [keys < 300, keys > 300]
    assert find_old_subset(keys, 2, 2999, candidates).tolist() == [True, False, False, True]
    assert find_old_subset(keys, 2, 9, candidates) is None
