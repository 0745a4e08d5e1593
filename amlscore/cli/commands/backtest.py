"""`amlscore backtest`."""

from typing import Any

from amlscore.backtesting.pipeline import run_backtest
from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.reports.data.comparison import ComparisonReport
from amlscore.reports.data.rules import RuleBacktestReport
from amlscore.reports.text.backtest import format_backtest_summary
from amlscore.reports.text.comparison import format_comparison_summary
from amlscore.reports.text.rules import format_rule_backtest_summary


def execute_backtest(config: Config, progress: Progress, **options: Any) -> CommandResult:
    """Call `run_backtest` with `options`, and format its result for the terminal."""
    result = run_backtest(config, progress, **options)
    if isinstance(result.report, ComparisonReport):
        text = format_comparison_summary(result.report)
    elif isinstance(result.report, RuleBacktestReport):
        text = format_rule_backtest_summary(result.report)
    else:
        text = format_backtest_summary(result.report)
    summary = result.report.summarize()
    summary["report"] = str(result.report_path)
    summary["seconds"] = progress.seconds
    return CommandResult(summary, f"{text}\n\nReport  {result.report_path}")
