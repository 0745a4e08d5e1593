"""Validate all rules and scenarios before a model is trained, and not in its first run."""

from amlscore.alerts.inputs import build_party_directory
from amlscore.alerts.rules import RuleSet
from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
from amlscore.alerts.scenarios.scenario import compile_scenarios
from amlscore.alerts.settings import AlertSettings
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.features.spec import FeatureSpec
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.reference_tables.lists import load_lists
from amlscore.ingest.settings import DataSettings
from amlscore.ingest.transactions import Transactions


def validate_conditions(
    settings: AlertSettings,
    data_settings: DataSettings,
    transactions: Transactions,
    accounts: Accounts | None,
    spec: FeatureSpec,
) -> None:
    """Raise `ConfigError` if a rule or a scenario does not fit the input or the model's `spec`."""
    lists = load_lists(data_settings)
    RuleSet(settings.rules, transactions, accounts, spec, lists).count_matches()
    if scenarios := compile_scenarios(settings.scenarios, lists):
        directory = build_party_directory(transactions, accounts)
        ScenarioEvaluator(scenarios, DataColumns(transactions, accounts), directory)
