from datetime import date

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from amlscore.evaluation.ranking_metrics import Ranking
from amlscore.evaluation.threshold_metrics import (
    build_threshold_grid,
    compute_recall_by_typology,
    compute_threshold_metrics,
)

SCHEMA = {
    "row": pl.Int64,
    "score": pl.Float64,
    "day": pl.Date,
    "party": pl.Int64,
    "known": pl.Boolean,
    "case": pl.Int64,
    "typology": pl.String,
}
# The score, the day, the subjects, and the label or the case index.
TRANSACTIONS = st.lists(
    st.tuples(
        st.sampled_from([0.1, 0.5, 0.7, 0.9]),
        st.integers(1, 3),
        st.lists(st.integers(0, 5), min_size=1, max_size=2),
        st.sampled_from(["negative", "unknown", 0, 1, 2]),
    ),
    max_size=30,
)


def build_alert_records(transactions):
    records = []
    for row, (score, day, parties, label) in enumerate(transactions):
        case = label if isinstance(label, int) else None
        typology = "cycle" if case in (0, 1) else None
        is_known = label != "unknown"
        for party in parties:
            records.append((row, score, date(2025, 1, day), party, is_known, case, typology))
    return pl.DataFrame(records, SCHEMA, orient="row")


def count_distinct(records, keys):
    return len({tuple(record[key] for key in keys) for record in records})


@given(TRANSACTIONS)
def test_threshold_metrics_match_reference_counts(transactions):
    frame = build_alert_records(transactions)
    positives = [record for record in frame.to_dicts() if record["case"] is not None]
    for metrics in compute_threshold_metrics(frame, np.array([0.1, 0.6, 0.9, 0.95]), day_count=3):
        flagged = [record for record in frame.to_dicts() if record["score"] >= metrics.threshold]
        labeled = [record for record in flagged if record["known"]]
        detected = [record for record in flagged if record["case"] is not None]
        assert metrics.alerts_per_day == count_distinct(flagged, ["day", "party"]) / 3
        for estimate, population, keys in [
            (metrics.precision, labeled, ["row"]),
            (metrics.alert_precision, labeled, ["day", "party"]),
            (metrics.recall, positives, ["row"]),
            (metrics.customer_recall, positives, ["party"]),
            (metrics.case_recall, positives, ["case"]),
        ]:
            assert estimate.numerator == count_distinct(detected, keys)
            assert estimate.denominator == count_distinct(population, keys)
            assert not estimate.denominator or estimate.low <= estimate.value <= estimate.high


def test_recall_by_typology():
    records = build_alert_records(
        [(0.9, 1, [0, 1], 0), (0.1, 1, [0], 0), (0.1, 2, [3], 1), (0.9, 2, [4], 2)]
    )
    actual = [
        (item.typology, item.recall.value, item.case_recall.value)
        for item in compute_recall_by_typology(records, 0.5)
    ]
    assert actual == [("cycle", 1 / 3, 1 / 2), ("(not given)", 1, 1)]


def test_grid_contains_selected_threshold_and_no_equivalent_thresholds():
    generator = np.random.default_rng(0)
    scores = generator.beta(0.05, 2, 20_000)
    ranking = Ranking(scores, generator.random(20_000) < scores)
    thresholds = build_threshold_grid(ranking, 0.41234)
    assert 0.41234 in thresholds
    assert len(thresholds) > 5
    assert (np.diff(np.add(*ranking.count_flagged(thresholds))) < 0).all()
    constant_ranking = Ranking(np.full(9, 0.2), np.arange(9) % 2)
    assert build_threshold_grid(constant_ranking, 0.9).tolist() == [0.2, 0.9]
