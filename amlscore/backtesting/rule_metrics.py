"""Measure each rule and scenario on past data, and sweep the scenarios' parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.alerts.parties import PARTY_COLUMNS, PartyDirectory, build_party_key, is_subject
from amlscore.alerts.scenarios.evaluation import ScenarioEvaluator
from amlscore.alerts.scenarios.parameters import format_parameter_value, scale_parameter
from amlscore.alerts.scenarios.scenario import Scenario, compile_scenario
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.reports.data.rules import ParameterSweep, RuleMetrics, RuleVolume, SweepPoint
from amlscore.runtime.workspace import Workspace

_SWEEP_FACTORS = tuple(map(Decimal, ("0.5", "0.8", "1.25", "2")))
_ALERT_KEY = ("name", "party", "day")


class RuleLabels(NamedTuple):
    """What is known about the outcomes.

    Attributes:
        is_labeled: For each row, whether its outcome is known.
        cases: `row`, `case`, `case_id` and `party` for each row of a confirmed case. If the case
            names a subject and no transaction, only an alert on that `party` is true. Otherwise
            `party` is null.
    """

    is_labeled: np.ndarray
    cases: pl.DataFrame


class _Variant(NamedTuple):
    """A scenario with one parameter changed. `scenario.name` is unique among all variants."""

    base_name: str
    parameter: str
    factor: Decimal
    scenario: Scenario


@dataclass(frozen=True)
class RuleBacktester:
    """Evaluates `scenarios` on `rows`, consecutive row indices that cover `day_count` days."""

    data: DataColumns
    directory: PartyDirectory
    scenarios: Sequence[Scenario]
    lists: Mapping[str, Sequence[str]]
    rows: np.ndarray
    day_count: int
    labels: RuleLabels | None
    workspace: Workspace

    def find_scenario_hits(self) -> pl.DataFrame:
        """Return the hits of daily runs over `rows`, without their sentences."""
        evaluator = ScenarioEvaluator(self.scenarios, self.data, self.directory)
        return evaluator.find_hits(self.rows, self.workspace, end_row=self._end_row, describe=False)

    def measure_rules(
        self,
        rule_names: Sequence[str],
        rule_hits: pl.DataFrame,
        scenario_hits: pl.DataFrame,
        model_rows: np.ndarray,
    ) -> tuple[list[RuleMetrics], RuleVolume]:
        """Return the metrics of each rule and scenario, and their combined volume.

        `model_rows` are the rows that a model flags; their cases are unique to no rule.
        """
        flagged = pl.concat([self._list_rule_rows(rule_hits), _list_scenario_rows(scenario_hits)])
        alerts = self._build_alerts(flagged)
        sweep_points = self._sweep_parameters()
        unique_cases = self._find_unique_cases(alerts, model_rows)
        scenarios = {scenario.name: scenario for scenario in self.scenarios}
        metrics = []
        for name in [*rule_names, *scenarios]:
            volume = self._measure_volume(alerts.filter(name=name))
            case_ids = unique_cases.get(name, [])
            sweeps = (
                _build_sweeps(scenarios[name], volume, sweep_points) if name in scenarios else []
            )
            metrics.append(
                RuleMetrics(
                    **dict(volume),
                    name=name,
                    kind="scenario" if name in scenarios else "rule",
                    transaction_count=flagged.filter(name=name)["row"].n_unique(),
                    unique_case_count=len(case_ids) if self.labels else None,
                    unique_case_ids=case_ids,
                    sweeps=sweeps,
                )
            )
        all_alerts = self._build_alerts(flagged.with_columns(name=pl.lit("")))
        return metrics, self._measure_volume(all_alerts)

    @property
    def _end_row(self) -> int:
        return int(self.rows[-1]) + 1

    def _list_rule_rows(self, rule_hits: pl.DataFrame) -> pl.DataFrame:
        """Return `_ALERT_KEY` and `row` for each subject of each match."""
        columns = ["transaction_id", "timestamp", "sender", "receiver"]
        rows = self.data.transactions.table.take(rule_hits["row"].to_numpy(), columns)
        subjects = (pl.when(is_subject(pl.col(name))).then(name) for name in PARTY_COLUMNS)
        parties = pl.concat_list(subjects).list.drop_nulls()
        return (
            self.directory.add_parties(rows.hstack(rule_hits))
            .with_columns(
                party=pl.when(parties.list.len() > 0)
                .then(parties)
                .otherwise(pl.concat_list("transaction_id"))
            )
            .select("party", "row", name="rules", day=pl.col("timestamp").dt.date())
            .explode("name")
            .explode("party")
            .select(*_ALERT_KEY, "row")
        )

    def _build_alerts(self, flagged: pl.DataFrame) -> pl.DataFrame:
        """Return `_ALERT_KEY` for each alert, whether it has a label, and its cases."""
        if self.labels is None:
            return flagged.select(_ALERT_KEY).unique()
        is_case_party = (pl.col("party") == pl.col("party_right")).fill_null(True)
        return (
            flagged.with_columns(is_labeled=self.labels.is_labeled[flagged["row"].to_numpy()])
            .join(self.labels.cases["row", "case", "party"], on="row", how="left")
            .with_columns(pl.when(is_case_party).then("case"))
            .group_by(_ALERT_KEY)
            .agg(pl.col("is_labeled").any(), cases=pl.col("case").drop_nulls().unique())
        )

    def _measure_volume(self, alerts: pl.DataFrame) -> RuleVolume:
        true_alert_count = None
        precision = None
        case_count = None
        if self.labels:
            true_alert_count = int((alerts["cases"].list.len() > 0).sum())
            labeled_count = int(alerts["is_labeled"].sum())
            precision = true_alert_count / labeled_count if labeled_count else None
            case_count = alerts["cases"].explode().drop_nulls().n_unique()
        return RuleVolume(
            alert_count=alerts.height,
            alerts_per_day=alerts.height / self.day_count,
            subject_count=alerts["party"].n_unique(),
            true_alert_count=true_alert_count,
            precision=precision,
            case_count=case_count,
        )

    def _find_unique_cases(
        self, alerts: pl.DataFrame, model_rows: np.ndarray
    ) -> dict[str, list[str]]:
        if self.labels is None:
            return {}
        cases = self.labels.cases
        is_model_flagged = pl.col("row").is_in(pl.Series(model_rows, dtype=pl.Int64).implode())
        case_ids = cases.group_by("case").agg(id=pl.first("case_id"))
        unique_cases = (
            alerts.select("name", case="cases")
            .explode("case")
            .drop_nulls()
            .unique()
            .filter(pl.col("case").is_unique())
            .join(cases.filter(is_model_flagged), on="case", how="anti")
            .join(case_ids, on="case")
            .group_by("name")
            .agg(pl.col("id").sort())
        )
        return dict(unique_cases.iter_rows())

    def _sweep_parameters(self) -> list[tuple[_Variant, RuleVolume]]:
        variants = [*_build_variants(scenario, self.lists) for scenario in self.scenarios]
        evaluator = ScenarioEvaluator([v.scenario for v in variants], self.data, self.directory)

        def build_alerts(hits: pl.DataFrame) -> pl.DataFrame:
            return self._build_alerts(_list_scenario_rows(hits))

        # Each partition's hits are reduced at once, since all variants' rows may not fit in memory.
        frames = evaluator.map_hits(
            build_alerts, self.rows, self.workspace, end_row=self._end_row, describe=False
        )
        alerts = pl.concat(frames)
        return [(v, self._measure_volume(alerts.filter(name=v.scenario.name))) for v in variants]


def _list_scenario_rows(hits: pl.DataFrame) -> pl.DataFrame:
    day = pl.col("period_end").dt.date()
    flagged = hits.select(name="scenario", party=build_party_key(), day=day, row="rows")
    return flagged.explode("row")


def _build_variants(scenario: Scenario, lists: Mapping[str, Sequence[str]]) -> Iterator[_Variant]:
    """Yield the distinct values of each numeric parameter, other than the configured one."""
    settings = scenario.settings
    for name, parameter in settings.parameters.items():
        values = [parameter, scale_parameter(parameter, Decimal(1))]
        for factor in _SWEEP_FACTORS:
            value = scale_parameter(parameter, factor)
            if value not in values:
                values.append(value)
                update = {"parameters": settings.parameters | {name: value}}
                variant_name = f"{scenario.name} (with {name} x {factor})"
                variant = compile_scenario(variant_name, settings.model_copy(update=update), lists)
                yield _Variant(scenario.name, name, factor, variant)


def _build_sweeps(
    scenario: Scenario, volume: RuleVolume, results: Sequence[tuple[_Variant, RuleVolume]]
) -> list[ParameterSweep]:
    """`volume` is the result of `scenario` as configured, and `results` those of all variants."""
    sweeps = []
    for name in scenario.settings.parameters:
        runs = [
            (variant.factor, variant.scenario, variant_volume)
            for variant, variant_volume in results
            if (variant.base_name, variant.parameter) == (scenario.name, name)
        ]
        if runs:
            runs = sorted([*runs, (Decimal(1), scenario, volume)], key=lambda run: run[0])
            points = [
                SweepPoint(
                    **dict(run_volume),
                    factor=float(factor),
                    value=format_parameter_value(run_scenario.settings.parameters[name]),
                )
                for factor, run_scenario, run_volume in runs
            ]
            sweeps.append(ParameterSweep(parameter=name, points=points))
    return sweeps
