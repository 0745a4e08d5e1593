"""The frames that scenarios return."""

import polars as pl

# What the state keeps of each flagged posting.
REPORTED_POSTINGS = pl.Schema(
    {
        "scenario": pl.String(),
        "key": pl.UInt64(),
        "timestamp": pl.Datetime("us"),
        "is_receiver": pl.Boolean(),
    }
)
SCENARIO_HITS = pl.Schema(
    {
        "scenario": pl.String(),
        "subject_type": pl.String(),
        "subject": pl.String(),
        "priority": pl.Float64(),
        "period_start": pl.Datetime("us"),  # of the window's first transaction
        "period_end": pl.Datetime("us"),
        "row": pl.Int64(),  # the window's last row among those that the run scores
        "rows": pl.List(pl.Int64),  # flagged by this hit
        "earlier_rows": pl.List(pl.Int64),  # in its calendar window, but flagged before
        "is_repeat": pl.Boolean(),  # whether there are `earlier_rows`
        "posting_ids": pl.List(pl.Int64),  # for each flagged side: 2 * row, plus 1 for the receiver
        "sentence": pl.String(),
        "values": pl.String(),  # JSON
    }
)
