"""The configured rules, scenarios and suppressions of a run, validated against its input."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

import polars as pl

from amlscore.alerts.inputs import build_party_directory
from amlscore.alerts.parties import PartyDirectory
from amlscore.alerts.rules import RuleSet, get_rule_fields
from amlscore.alerts.scenarios.scenario import (
    Scenario,
    compile_scenarios,
    get_required_history,
    get_scenario_fields,
)
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.config.schema import Config
from amlscore.features.spec import FeatureSpec
from amlscore.ingest.reference_tables.accounts import Accounts, load_accounts
from amlscore.ingest.reference_tables.lists import load_lists
from amlscore.ingest.transactions import Transactions
from amlscore.runtime.workspace import Workspace
lazy from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
lazy from amlscore.alerts.suppressions import load_suppressions


class Conditions(NamedTuple):
    """The part that is known before the transactions are loaded."""

    lists: dict[str, list[str]]
    scenarios: list[Scenario]

    @classmethod
    def from_config(cls, config: Config) -> Self:
        lists = load_lists(config.data)
        return cls(lists, compile_scenarios(config.alerts.scenarios, lists))

    @property
    def required_history(self) -> timedelta:
        return get_required_history(self.scenarios)


@dataclass(frozen=True)
class Detectors:
    accounts: Accounts | None
    directory: PartyDirectory
    rules: RuleSet
    scenarios: ScenarioEvaluator | None
    suppressions: pl.DataFrame | None
    used_columns: set[str]  # the input columns that the rules, the scenarios or the model read

    @classmethod
    def build(
        cls,
        config: Config,
        conditions: Conditions,
        transactions: Transactions,
        spec: FeatureSpec | None,
        workspace: Workspace,
    ) -> Self:
        """Read the reference tables and validate the conditions. `spec` is None without a model."""
        settings = config.alerts
        accounts = load_accounts(config.data, workspace)
        directory = build_party_directory(transactions, accounts)
        rules = RuleSet(settings.rules, transactions, accounts, spec, conditions.lists)
        scenarios = None
        if conditions.scenarios:
            columns = DataColumns(transactions, accounts)
            scenarios = ScenarioEvaluator(conditions.scenarios, columns, directory)
        suppressions = None
        if settings.suppressions:
            names = [*settings.rules, *settings.scenarios]
            suppressions = load_suppressions(settings.suppressions, config.data, accounts, names)
        used_columns = get_scenario_fields(conditions.scenarios)
        used_columns.update(get_rule_fields(settings.rules, conditions.lists))
        if spec:
            used_columns.update(spec.fields, spec.identifiers, spec.extra_names)
        return cls(
            accounts=accounts,
            directory=directory,
            rules=rules,
            scenarios=scenarios,
            suppressions=suppressions,
            used_columns=used_columns,
        )
