"""What the model, the rules and the scenarios found in one run: the input of the queue."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.parties import build_party_key
from amlscore.alerts.policy import list_subject_postings
from amlscore.alerts.rules import RULE_HITS_SCHEMA
from amlscore.alerts.segment_thresholds import SegmentThresholds

SCENARIO_HITS_SCHEMA = pl.Schema(
    {
        "subject_type": pl.String(),
        "subject": pl.String(),
        "scenario": pl.String(),
        "row": pl.Int64(),  # The transaction that triggered the hit.
        "rows": pl.List(pl.Int64),  # The transactions that it flags.
        "earlier_rows": pl.List(pl.Int64),  # The rest of its window, flagged by an earlier hit.
        "sentence": pl.String(),
        "priority": pl.Float64(),
        "is_repeat": pl.Boolean(),  # The condition merely still holds.
    }
)
# The score of a rule's alert when there is no model.
_RULE_PRIORITY = 0.5


def _create_no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Findings:
    """All arrays of rows hold ascending int64 indices into the run's `TransactionHistory`.

    Attributes:
        rows: The transactions that the run scored.
        scores: The score of each of `rows`, or None without a model.
        model_rows: Those of `rows` that the model flags.
        rule_hits: A frame with `RULE_HITS_SCHEMA`.
        scenario_hits: A frame with `SCENARIO_HITS_SCHEMA`.
        subject_scores: `subject_type`, `subject` and `score`. A subject's highest value ranks its
            alert. Without one, its top transaction's score does.
        thresholds: With them, the model alerts only the sides whose own threshold is reached.
        corrected_rows: Those of `rows` that replace a transaction of an earlier run.
        stray_rows: The transactions dated ahead of the rest of the data.
    """

    rows: np.ndarray
    scores: np.ndarray | None
    model_rows: np.ndarray = field(default_factory=_create_no_rows)
    rule_hits: pl.DataFrame = field(default_factory=RULE_HITS_SCHEMA.to_frame)
    scenario_hits: pl.DataFrame = field(default_factory=SCENARIO_HITS_SCHEMA.to_frame)
    subject_scores: pl.DataFrame | None = None
    thresholds: SegmentThresholds | None = None
    corrected_rows: np.ndarray = field(default_factory=_create_no_rows)
    stray_rows: np.ndarray = field(default_factory=_create_no_rows)

    def read_rows(self, history: TransactionHistory, rows: pl.Series) -> pl.DataFrame:
        """Return `history.read_rows(rows)` with the columns of `add_scores`."""
        return self.add_scores(history.read_rows(rows))

    def add_scores(self, transactions: pl.DataFrame) -> pl.DataFrame:
        """Add `is_scored`, `is_correction` and `score`, which is null for an unscored row."""
        rows = transactions["row"].fill_null(-1).to_numpy()
        indices = self.rows.searchsorted(rows)
        is_scored = indices < len(self.rows)
        is_scored[is_scored] = self.rows[indices[is_scored]] == rows[is_scored]
        scores = np.full(len(rows), np.nan)
        if self.scores is not None:
            scores[is_scored] = self.scores[indices[is_scored]]
        return transactions.with_columns(
            score=pl.Series(scores, nan_to_null=True),
            is_scored=is_scored,
            is_correction=np.isin(rows, self.corrected_rows),
        )

    def list_flagged_rows(self) -> pl.Series:
        scenario_rows = self.scenario_hits["rows"].explode().drop_nulls()
        rows = [pl.Series(self.model_rows, dtype=pl.Int64), self.rule_hits["row"], scenario_rows]
        return pl.concat(rows).unique().sort()

    def list_postings(self, flagged: pl.DataFrame) -> pl.DataFrame:
        """Return the input of `build_candidates`, given `read_rows` of all flagged rows.

        The model and the rules alert both sides of a transaction, and a scenario only its subject.
        """
        rows = flagged["row"].to_numpy()
        postings = list_subject_postings(
            flagged.with_columns(
                is_above_threshold=np.isin(rows, self.model_rows),
                is_stray=np.isin(rows, self.stray_rows),
            )
        ).join(self.rule_hits, on="row", how="left")
        if self.thresholds:
            threshold = self.thresholds.get_account_threshold(pl.col("account"))
            is_reached = (pl.col("score") >= threshold).fill_null(True)
            postings = postings.with_columns(pl.col("is_above_threshold") & is_reached)
        hits = (
            self.scenario_hits.select(
                "scenario", "priority", "is_repeat", party=build_party_key(), row="rows"
            )
            .explode("row")
            .group_by("party", "row")
            .agg(
                pl.max("priority"),
                scenarios="scenario",
                overriding_scenarios=pl.col("scenario").filter(~pl.col("is_repeat")),
            )
        )
        has_rule = pl.col("rules").is_not_null()
        rule_priority = pl.when(has_rule & pl.col("score").is_null()).then(_RULE_PRIORITY)
        return (
            postings.join(hits, on=["party", "row"], how="left")
            .filter(pl.col("is_above_threshold") | has_rule | pl.col("scenarios").is_not_null())
            .with_columns(
                rules=_concatenate_names("rules", "scenarios"),
                overriding_rules=_concatenate_names("rules", "overriding_scenarios"),
                priority=pl.max_horizontal("priority", rule_priority),
            )
            .drop("scenarios", "overriding_scenarios")
        )


def _concatenate_names(*columns: str) -> pl.Expr:
    return pl.concat_list(pl.col(columns).fill_null(pl.lit([], pl.List(pl.String))))
