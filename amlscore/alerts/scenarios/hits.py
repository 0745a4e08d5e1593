"""Decide which true windows are hits, so that no posting is reported twice by one scenario.

A trailing window is a hit if it holds no reported posting. Otherwise, the postings that were
added since the previous true window are a hit if they meet the condition by themselves.

A calendar window has a total that must be complete, so each day's last true window is a hit that
flags whatever it holds that is not yet reported.

Every hit holds a row that this run scores.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.scenarios import kernels
from amlscore.alerts.scenarios.postings import ACCOUNT_INDEX, IS_NEW, POSTING_ID, TIME
from amlscore.alerts.scenarios.scenario import Scenario
from amlscore.alerts.scenarios.windows import GROUP, WindowEvaluator, Windows, get_array
from amlscore.core.time_units import DAY


class WindowHits(NamedTuple):
    """The hits of one scenario in one partition, and an evaluator of their windows.

    `frame` has `row`, `rows`, `earlier_rows`, `posting_ids`, `is_repeat`, `period_start`,
    `period_end`, and the `ACCOUNT_INDEX` of the last posting.
    """

    frame: pl.DataFrame
    evaluator: WindowEvaluator


def group_postings(postings: pl.DataFrame, group_by: Sequence[str]) -> pl.DataFrame:
    """Subdivide each `GROUP` by the columns `group_by`, and sort by the new `GROUP` and time."""
    if not group_by:
        return postings
    hashes = get_array(postings[GROUP, *group_by].hash_rows())
    groups, group_count = kernels.encode_hashes(hashes)
    order, _ = kernels.sort_by_code(groups, group_count)
    return postings.with_columns(pl.Series(GROUP, groups))[order]


def find_hits(
    evaluator: WindowEvaluator, scenario: Scenario, reported_ids: np.ndarray
) -> WindowHits | None:
    """Return the hits among all windows of `evaluator`, or None if there is none.

    `reported_ids` are the `POSTING_ID`s that this scenario flagged in earlier runs.
    """
    is_true = evaluator.test_condition(scenario.having, scenario.aggregates)
    if not is_true.any():
        return None
    postings, windows = _drop_unused_postings(evaluator, is_true)
    is_new = postings[IS_NEW].to_numpy()
    is_reported = np.isin(postings[POSTING_ID].to_numpy(), reported_ids) & ~is_new
    # Each is one past the last such posting before the window's end, or 0.
    new_ends = _find_last_ends(is_new, windows.ends)
    reported_ends = _find_last_ends(is_reported, windows.ends)
    if isinstance(scenario.settings.window, timedelta):
        is_hit, windows = _select_trailing_hits(
            postings, windows, new_ends, reported_ends, scenario
        )
    else:
        is_hit = _select_calendar_hits(postings, windows, new_ends)
    if not is_hit.any():
        return None
    windows = windows.select(is_hit)
    frame = _list_postings(postings, windows, is_reported).with_columns(
        postings[ACCOUNT_INDEX].gather(windows.ends - 1),
        row=postings[POSTING_ID].gather(new_ends[is_hit] - 1) // 2,
        period_start=postings[TIME].gather(windows.starts).cast(pl.Datetime("us")),
        period_end=postings[TIME].gather(windows.ends - 1).cast(pl.Datetime("us")),
    )
    return WindowHits(frame, WindowEvaluator(postings, windows))


def _select_trailing_hits(
    postings: pl.DataFrame,
    windows: Windows,
    new_ends: np.ndarray,
    reported_ends: np.ndarray,
    scenario: Scenario,
) -> tuple[np.ndarray, Windows]:
    """Return which true `windows` are hits, and the windows without their reported part."""
    previous_ends = np.r_[0, windows.ends[:-1]]
    added_starts = np.maximum.reduce([windows.starts, previous_ends, reported_ends])
    evaluator = WindowEvaluator(postings, windows._replace(starts=added_starts))
    is_added_true = evaluator.test_condition(scenario.having, scenario.aggregates)
    hit_starts = kernels.select_disjoint_ranges(
        np.where(
            (new_ends > windows.starts) & (reported_ends <= windows.starts), windows.starts, -1
        ),
        np.where((new_ends > added_starts) & is_added_true, added_starts, -1),
        windows.ends,
    )
    return hit_starts >= 0, windows._replace(starts=hit_starts)


def _select_calendar_hits(
    postings: pl.DataFrame, windows: Windows, new_ends: np.ndarray
) -> np.ndarray:
    """Return which true `windows` are the last of their day, and add a new posting."""
    days = postings[TIME].to_numpy()[windows.ends - 1] // DAY
    is_last = np.r_[(windows.starts[1:] != windows.starts[:-1]) | (days[1:] != days[:-1]), True]
    previous_ends = np.r_[0, windows.ends[is_last][:-1]]
    is_hit = np.zeros(len(days), bool)
    is_hit[is_last] = new_ends[is_last] > np.maximum(windows.starts[is_last], previous_ends)
    return is_hit


def _drop_unused_postings(
    evaluator: WindowEvaluator, is_true: np.ndarray
) -> tuple[pl.DataFrame, Windows]:
    """Keep the true windows, and the postings that they and their baselines hold."""
    windows = evaluator.windows.select(is_true)
    range_starts = np.maximum(windows.baseline_starts, np.r_[0, windows.ends[:-1]])
    kept_indices = _concatenate_ranges(range_starts, windows.ends)
    # A window is contiguous, so all of its indices shift by the same number of dropped postings.
    shifts = windows.ends - np.cumsum(windows.ends - range_starts)
    return evaluator.postings[kept_indices], windows._replace(
        starts=windows.starts - shifts,
        ends=windows.ends - shifts,
        baseline_starts=windows.baseline_starts - shifts,
        baseline_ends=windows.baseline_ends - shifts,
    )


def _list_postings(postings: pl.DataFrame, hits: Windows, is_reported: np.ndarray) -> pl.DataFrame:
    """Return `posting_ids`, `rows`, `earlier_rows` and `is_repeat` for each of `hits`."""
    indices = _concatenate_ranges(hits.starts, hits.ends)
    hit_indices = np.repeat(np.arange(len(hits.ends)), hits.ends - hits.starts)
    previous_ends = np.r_[0, hits.ends[:-1]]
    listed = pl.DataFrame(
        {
            "hit": pl.Series(hit_indices).set_sorted(),
            "id": postings[POSTING_ID].gather(indices),
            "is_flagged": (indices >= previous_ends[hit_indices]) & ~is_reported[indices],
        }
    )
    lists = listed.group_by("hit", maintain_order=True).agg(
        posting_ids=pl.col("id").filter("is_flagged"),
        earlier_ids=pl.col("id").filter(~pl.col("is_flagged")),
    )
    # A transfer between a subject's own accounts has two adjacent postings with one row.
    row = pl.element() // 2
    distinct_rows = row.filter(row.diff().ne_missing(0))
    return lists.select(
        "posting_ids",
        rows=pl.col("posting_ids").list.eval(distinct_rows),
        earlier_rows=pl.col("earlier_ids").list.eval(distinct_rows),
        is_repeat=pl.col("earlier_ids").list.len() > 0,
    )


def _find_last_ends(mask: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.where(mask, np.arange(1, len(mask) + 1), 0))[ends - 1]


def _concatenate_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the indices from `starts[0]` up to `ends[0]`, then those of the next range."""
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths)
