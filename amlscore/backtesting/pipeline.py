"""The `backtest` pipeline: read the data, run a backtest or a comparison, and write its report."""

from datetime import datetime
from pathlib import Path

from amlscore.backtesting.comparison.baseline import read_baseline_alerts
from amlscore.backtesting.comparison.candidates import CandidateModel, resolve_comparison_start
from amlscore.backtesting.comparison.models import compare_models
from amlscore.backtesting.result import BacktestResult
from amlscore.backtesting.rule_backtest import run_rule_backtest
from amlscore.backtesting.walk_forward import run_walk_forward
from amlscore.config.provenance import describe_provenance
from amlscore.config.schema import Config
from amlscore.core.atomic_files import write_files_atomically
from amlscore.core.errors import ConfigError, MissingLabelsError
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import collect_warnings
from amlscore.labels.leakage import check_label_leakage
from amlscore.labels.loader import UNKNOWN
from amlscore.model.serialization import load_model
from amlscore.reports.data.backtest import BacktestReport
from amlscore.reports.data.comparison import ComparisonReport
from amlscore.reports.data.rules import RuleBacktestReport
from amlscore.reports.html.backtest import render_backtest_report
from amlscore.reports.html.comparison import render_comparison_report
from amlscore.reports.html.renderer import check_report_destination, render_report
from amlscore.runtime.workspace import Workspace
from amlscore.training.labeled_data import LabeledData
from amlscore.training.unlabeled_data import read_unlabeled_data


def run_backtest(
    config: Config,
    progress: Progress,
    *,
    champion: Path | None = None,
    challenger: Path | None = None,
    since: datetime | None = None,
    as_of: datetime | None = None,
    out: Path | None = None,
    rules_only: bool = False,
    baseline_alerts: Path | None = None,
) -> BacktestResult:
    """Run a walk-forward backtest, or compare the model files `champion` and `challenger`.

    `since` and `as_of` limit the period, inclusively. The report is written to the directory
    `out`, which defaults to that of `model.path`. With `rules_only`, or if there are no labels,
    nothing is trained and only the rules and scenarios are measured. `baseline_alerts` is a file
    of another system's alerts, by subject and date, which the backtest is compared with.
    """
    candidates = _load_candidates(champion, challenger)
    has_conditions = bool(config.alerts.rules or config.alerts.scenarios)
    if rules_only and (candidates or not has_conditions):
        raise ConfigError(
            "--rules-only needs alerts.rules or alerts.scenarios, and excludes --champion and "
            "--challenger."
        )
    if baseline_alerts and (candidates or rules_only):
        raise ConfigError(
            "--baseline-alerts compares with a walk-forward backtest, so it excludes --rules-only, "
            "--champion and --challenger."
        )
    allow_unlabeled = has_conditions and not candidates and not baseline_alerts
    if candidates:
        since = resolve_comparison_start(candidates, since, as_of)
    # The default is not output.dir, which holds only the runs of `score`.
    output_directory = out or config.model.path.parent
    stem = output_directory / ("comparison" if candidates else "backtest")
    check_report_destination(stem)

    with Workspace(config.runtime) as workspace, collect_warnings() as warnings:
        with progress.track_step("Reading transactions"):
            data = _read_data(config, workspace, allow_unlabeled=allow_unlabeled)
            has_labels = (data.labels.values != UNKNOWN).any()
            rules_only |= allow_unlabeled and not has_labels
            if not rules_only:
                check_label_leakage(data.transactions, data.labels, config.labels, data.accounts)
        report: BacktestReport | ComparisonReport | RuleBacktestReport
        if rules_only:
            report = run_rule_backtest(
                data, since or config.backtest.start, as_of, config, progress
            )
        elif candidates:
            report = compare_models(data, candidates, since, as_of, config, progress)
        else:
            alerts = None
            if baseline_alerts:
                alerts = read_baseline_alerts(baseline_alerts, data, config.data)
            since = since or config.backtest.start
            report = run_walk_forward(data, since, as_of, config, progress, alerts)
        with progress.track_step("Writing the report"):
            provenance = describe_provenance(config, data.transactions)
            report = report.model_copy(update={"provenance": provenance, "warnings": warnings})
            if isinstance(report, ComparisonReport):
                write_files_atomically(render_comparison_report(report, stem))
            elif isinstance(report, RuleBacktestReport):
                write_files_atomically(render_report("rule_backtest.html", stem, report))
            else:
                write_files_atomically(render_backtest_report(report, stem))
    return BacktestResult(report=report, report_path=Path(f"{stem}.html"))


def _load_candidates(champion: Path | None, challenger: Path | None) -> list[CandidateModel]:
    if champion is None and challenger is None:
        return []
    if champion is None or challenger is None:
        raise ConfigError("A comparison needs both --champion and --challenger.")
    return [
        CandidateModel(role="champion", path=champion, model=load_model(champion)),
        CandidateModel(role="challenger", path=challenger, model=load_model(challenger)),
    ]


def _read_data(config: Config, workspace: Workspace, *, allow_unlabeled: bool) -> LabeledData:
    try:
        data = LabeledData.read(config, workspace)
    except MissingLabelsError:
        if not allow_unlabeled:
            raise
        data = read_unlabeled_data(config, workspace)
    if not data.has_timestamps:
        raise ConfigError(
            "A backtest needs the time of each transaction. "
            "Name its column under data.columns.timestamp."
        )
    return data
