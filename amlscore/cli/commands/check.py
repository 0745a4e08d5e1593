"""`amlscore check`: read and validate the input, and report its statistics without writing."""

from collections import Counter

import numpy as np

from amlscore.alerts.inputs import build_party_directory
from amlscore.alerts.rules import RuleSet, get_rule_fields
from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
from amlscore.alerts.scenarios.scenario import compile_scenarios
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.cli.commands.result import CommandResult
from amlscore.config.schema import Config
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import RunLogger, collect_warnings
from amlscore.features.spec_fitting import fit_spec
from amlscore.ingest.loader import load_transactions
from amlscore.ingest.reference_tables.accounts import Accounts, load_accounts
from amlscore.ingest.reference_tables.lists import load_lists
from amlscore.ingest.summary import describe_suspicious_values, summarize_input
from amlscore.ingest.transactions import Transactions
from amlscore.model.serialization import load_model
from amlscore.reports.text.check import format_check_report
from amlscore.runtime.workspace import Workspace
lazy from amlscore.scoring.inputs import load_labels_with_dispositions

log = RunLogger(__name__)


def run_check(config: Config, progress: Progress) -> CommandResult:
    """Load everything that `train` would load with `config`, and summarize it."""
    with Workspace(config.runtime) as workspace, collect_warnings() as warnings:
        with progress.track_step("Reading transactions"):
            transactions = load_transactions(config.data, workspace, labels=True)
            accounts = load_accounts(config.data, workspace)
        labels = None
        uses_cases = False
        if "label" in transactions.fields or config.labels.cases:
            loaded_labels = load_labels_with_dispositions(config, transactions, accounts)
            labels = loaded_labels.summarize()
            uses_cases = loaded_labels.supports_case_features
        lists = load_lists(config.data)
        rule_counts = _check_rules(config, transactions, accounts, lists, uses_cases)
        scenario_counts = _check_scenarios(config, transactions, accounts, lists, workspace)
        input_summary = summarize_input(transactions, accounts)
        for warning in describe_suspicious_values(transactions, accounts, input_summary):
            log.warning("%s", warning)
    summary = {
        **input_summary,
        "labels": labels,
        "rules": rule_counts,
        "scenarios": scenario_counts,
        "warnings": warnings,
    }
    return CommandResult(
        summary, format_check_report(input_summary, labels, rule_counts, scenario_counts)
    )


def _check_rules(
    config: Config,
    transactions: Transactions,
    accounts: Accounts | None,
    lists: dict[str, list[str]],
    uses_cases: bool,
) -> dict[str, int | None]:
    """Validate `alerts.rules`, and count the matches of those that need no features."""
    rule_texts = config.alerts.rules
    if not rule_texts:
        return {}
    data = DataColumns(transactions, accounts)
    feature_names = get_rule_fields(rule_texts, lists).difference(
        data.primary_sources, data.secondary_sources
    )
    spec = load_model(config.model.path).spec if config.model.path.is_file() else None
    if not feature_names.issubset((spec and spec.feature_names) or ()):
        # These can only be features of a model that is yet to be trained.
        has_model = spec is not None
        all_rows = np.arange(len(transactions.table))
        spec = fit_spec(
            transactions, all_rows, config.features, accounts=accounts, uses_cases=uses_cases
        )
        if has_model and feature_names.issubset(spec.feature_names or ()):
            log.warning(
                "alerts.rules uses a feature that %s lacks. Run train before score.",
                config.model.path,
            )
    counts = RuleSet(rule_texts, transactions, accounts, spec, lists).count_matches()
    for name, count in counts.items():
        if count == 0:
            log.warning("alerts.rules.%s matches no transaction. Check its values.", name)
    return counts


def _check_scenarios(
    config: Config,
    transactions: Transactions,
    accounts: Accounts | None,
    lists: dict[str, list[str]],
    workspace: Workspace,
) -> dict[str, int]:
    """Validate `alerts.scenarios`, and count the hits of each in the whole input."""
    scenarios = compile_scenarios(config.alerts.scenarios, lists)
    if not scenarios:
        return {}
    directory = build_party_directory(transactions, accounts)
    evaluator = ScenarioEvaluator(scenarios, DataColumns(transactions, accounts), directory)
    rows = np.arange(len(transactions.table))
    counters = evaluator.map_hits(
        lambda hits: Counter(hits["scenario"]), rows, workspace, describe=False
    )
    counts = sum(counters, Counter[str]())
    for scenario in scenarios:
        if not counts[scenario.name]:
            log.warning("alerts.scenarios.%s has no hit. Check its values.", scenario.name)
    return {scenario.name: counts[scenario.name] for scenario in scenarios}
