"""The result of a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from amlscore.evaluation.record import Record
from amlscore.reports.data.backtest import BacktestReport
from amlscore.reports.data.comparison import ComparisonReport
from amlscore.reports.data.rules import RuleBacktestReport


@dataclass(frozen=True)
class BacktestResult:
    """The data of the report at `report_path`. Frames have the JSON file's keys as columns."""

    report: BacktestReport | ComparisonReport | RuleBacktestReport
    report_path: Path

    @property
    def metrics(self) -> pl.DataFrame:
        """One row for each period or, in a comparison, for the champion and the challenger."""
        if isinstance(self.report, ComparisonReport):
            frame = _build_frame([self.report.champion, self.report.challenger])
            return frame.insert_column(0, pl.Series("role", ["champion", "challenger"]))
        if isinstance(self.report, RuleBacktestReport):
            return _build_frame([self.report.total])
        return _build_frame(self.report.periods)

    @property
    def rules(self) -> pl.DataFrame:
        """One row for each rule and scenario, with its sweeps. A comparison has none."""
        return _build_frame([] if isinstance(self.report, ComparisonReport) else self.report.rules)

    @property
    def cases(self) -> pl.DataFrame:
        """Each case with its first alert or, in a comparison, those that the models differ on."""
        return _build_frame(
            [] if isinstance(self.report, RuleBacktestReport) else self.report.cases
        )

    @property
    def warnings(self) -> list[str]:
        return self.report.warnings


def _build_frame(records: Sequence[Record]) -> pl.DataFrame:
    return pl.DataFrame([record.to_dict() for record in records], infer_schema_length=None)
