from datetime import date, datetime, timedelta

import polars as pl

from amlscore.evaluation.detection_delay import find_first_alerts, summarize_detection_delay


def test_delay_excludes_suppressed_alerts_and_earlier_cases():
    days = [1, 10, 11, 12, 13, 15]
    case_ids = ["earlier", "delayed", "earlier", "delayed", "suppressed", "delayed"]
    positives = pl.DataFrame(
        [
            (row, str(row), datetime(2025, 1, day, 23), case_id, case_id, None)
            for row, (day, case_id) in enumerate(zip(days, case_ids, strict=True))
        ],
        ["row", "transaction_id", "timestamp", "case", "case_id", "typology"],
        orient="row",
    )
    alerts = pl.DataFrame(
        {"rows": [[2], [3, 4], [5], [5]], "held_back": [None, "yes", None, "yes"]}
    )
    cases = find_first_alerts(
        positives, alerts, datetime(2025, 1, 10), datetime(2025, 1, 31), timedelta(hours=2)
    )
    assert cases["case_id", "flagged_count", "first_alert_date", "delay_days"].rows() == [
        ("delayed", 2, date(2025, 1, 16), 6),
        ("suppressed", 1, None, None),
    ]
    summary = summarize_detection_delay(cases)
    assert (summary.alerted_count, summary.only_suppressed_count, summary.median_days) == (1, 1, 6)
