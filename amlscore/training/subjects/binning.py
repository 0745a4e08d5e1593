"""The binned rows that a model is trained on from cases, sampled by subject to fit in memory."""

from dataclasses import replace

import numpy as np
import polars as pl

from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import RunLogger
from amlscore.features.encoded_transactions import EncodedTransactions
from amlscore.training.datasets import BinnedRows, bin_rows
from amlscore.training.labeled_data import LabeledData
from amlscore.training.negative_sampling import check_row_capacity, compute_row_capacity
from amlscore.training.subjects.bags import CaseBags
from amlscore.training.subjects.postings import SubjectPostings, count_party_rows
from amlscore.training.subjects.splitting import CaseSplit

log = RunLogger(__name__)

_MAX_REPORTED_FRACTION = 0.7  # of the row capacity; the rest is for unreported subjects
_MIN_SAMPLED_CASE_COUNT = 20


def bin_subjects(
    data: LabeledData,
    encoded: EncodedTransactions,
    split: CaseSplit,
    config: Config,
    progress: Progress,
    binned: BinnedRows | None,
) -> tuple[CaseSplit, SubjectPostings, BinnedRows]:
    """Index and bin `split.training_rows`, or take them from `binned`, which holds them all.

    If they exceed the memory limit, unreported subjects are sampled. If the reported ones alone
    exceed it, cases are sampled too, and the returned split excludes the others.
    """
    rows = split.training_rows
    capacity = len(rows) if binned else compute_row_capacity(encoded, len(rows))
    case_stride = 1
    if len(rows) > capacity:
        split, case_stride = _sample_cases(data, encoded, split, capacity)
    parties = split.bags.lines["party"]
    case_rows = split.bags.pairs["row"].unique().sort().to_numpy()
    postings = SubjectPostings.from_rows(data, rows, parties, capacity, case_rows, case_stride)
    row_indices = postings.row_indices
    if binned:
        return split, postings, binned.select_rows(row_indices)
    weight = None
    if len(row_indices) < len(rows):
        log.warning(
            "The features of %s rows do not fit in runtime.memory_limit, so the trees learn from "
            "%s: the rows of the subjects of %s, and of a seeded sample of the others.",
            f"{len(rows):,}",
            f"{len(row_indices):,}",
            "every case" if case_stride == 1 else f"one case in {case_stride}",
        )
        is_reported = postings.mark_rows(postings.mark_parties(parties))
        weight = np.where(is_reported, float(case_stride), postings.subject_weights.max())
    with progress.track_step("Computing features", len(row_indices)) as advance:
        [dataset] = bin_rows(encoded, config.model.params, [row_indices], advance=advance)
    return split, postings, BinnedRows(row_indices, dataset, weight)


def _sample_cases(
    data: LabeledData, encoded: EncodedTransactions, split: CaseSplit, capacity: int
) -> tuple[CaseSplit, int]:
    """Keep one case in `stride`, for the lowest stride whose subjects fit. Also return it."""
    bags = split.bags
    row_counts = count_party_rows(data, split.training_rows, bags.lines["party"])
    case_ranks = np.random.default_rng(split.seed).permutation(bags.case_count)
    line_ranks = case_ranks[bags.lines["case"].rle_id().to_numpy()]
    for stride in range(1, max(bags.case_count // _MIN_SAMPLED_CASE_COUNT, 1) + 1):
        kept_bags = bags.lines.filter(line_ranks % stride == 0)["bag"]
        lines = bags.lines.filter(pl.col("bag").is_in(kept_bags.implode()))
        row_count = int(row_counts.join(lines, on="party", how="semi")["row_count"].sum())
        if row_count <= _MAX_REPORTED_FRACTION * capacity:
            break
    else:
        total_count = len(split.training_rows)
        check_row_capacity(encoded, capacity, row_count, total_count, "rows of reported subjects")
    dropped = bags.drop_bags(kept_bags)
    excluded = CaseBags(
        lines=pl.concat([split.excluded_bags.lines, dropped.lines]),
        pairs=pl.concat([split.excluded_bags.pairs, dropped.pairs]).sort("bag", "row"),
    )
    sampled = bags.drop_bags(dropped.lines["bag"])
    return replace(split, bags=sampled, excluded_bags=excluded), stride
