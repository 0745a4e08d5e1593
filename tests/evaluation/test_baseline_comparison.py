from datetime import date

import polars as pl

from amlscore.evaluation.baseline_comparison import SystemOverlap, compare_with_baseline


def build_frame(rows, **schema):
    frame = pl.DataFrame(rows, {"subject": pl.String, **schema}, orient="row")
    return frame.with_columns(subject_type=pl.lit("customer"))


def compare_rows(alerts, scores, positives):
    return compare_with_baseline(
        build_frame([(name, date(2025, 1, day)) for name, day in alerts], date=pl.Date),
        build_frame(
            [(name, date(2025, 1, day), score) for name, day, score in scores],
            date=pl.Date,
            score=pl.Float64,
        ),
        build_frame(positives, case=pl.Int64),
    )


def test_model_selects_as_many_subjects_as_the_baseline():
    comparison = compare_rows(
        alerts=[("a", 1), ("a", 2), ("c", 1), ("x", 1)],
        scores=[("a", 1, 0.9), ("b", 1, 0.8), ("y", 1, 0.7), ("c", 1, 0.2), ("x", 1, 0.1)],
        positives=[("a", 0), ("b", 0), ("c", 1), ("d", 2)],
    )
    assert comparison.baseline.subject_count == comparison.model.subject_count == 3
    assert comparison.subject_overlap == SystemOverlap(
        both=1, baseline_only=1, model_only=1, neither=1
    )
    assert comparison.case_overlap == SystemOverlap(
        both=1, baseline_only=1, model_only=0, neither=1
    )
    assert comparison.model.precision.value == 2 / 3
    exclusive = [(item.subject, item.is_model_only) for item in comparison.exclusive_detections]
    assert exclusive == [("b", True), ("c", False)]


def test_reduction_retains_95_percent_of_the_hits():
    hits = [(f"hit {index}", 1, 0.5 + index / 100) for index in range(20)]
    false_alerts = [(f"false {index}", 1, (index + 0.5) / 80) for index in range(80)]
    reduction = compare_rows(
        alerts=[row[:2] for row in hits + false_alerts],
        scores=hits + false_alerts,
        positives=[(row[0], index) for index, row in enumerate(hits)],
    ).reduction
    assert (reduction.min_score, reduction.retained_hits.numerator) == (0.51, 19)
    assert reduction.dropped.numerator == 1 + sum(row[2] < 0.51 for row in false_alerts)


def test_alert_is_ranked_by_the_score_known_on_its_date():
    comparison = compare_rows(
        alerts=[("hit", 5), ("rises later", 5), ("scored later", 5)],
        scores=[
            ("hit", 4, 0.5),
            ("rises later", 5, 0.1),
            ("rises later", 6, 0.9),
            ("scored later", 6, 0.1),
        ],
        positives=[("hit", 0)],
    )
    assert (comparison.reduction.dropped.numerator, comparison.unscored_count) == (1, 1)


def test_no_reduction_without_positives():
    comparison = compare_rows(alerts=[("a", 1)], scores=[("a", 1, 0.5)], positives=[])
    assert comparison.reduction is None
    assert comparison.model.case_recall.value is None
