"""Compile a scenario's settings into expressions. This needs no data."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import partial
from typing import NamedTuple

from amlscore.alerts.scenarios.aggregates import (
    AGGREGATE_PREFIX,
    Aggregate,
    AggregateFunction,
    extract_aggregates,
)
from amlscore.alerts.scenarios.parameters import substitute_parameters
from amlscore.alerts.scenarios.settings import CalendarWindow, ScenarioSettings, SegmentedParameter
from amlscore.alerts.sql.conditions import LOWERCASE_PREFIX, find_compared_numbers, parse_condition
from amlscore.core.errors import ConfigError
from amlscore.core.sql import MultiRowError, SqlError, SqlExpression, find_parameters

DAYS_SINCE_PREVIOUS = "days_since_previous"
SUBJECT_PREFIX = "subject_"
_MAX_CALENDAR_WINDOW_LENGTHS = {
    CalendarWindow.CALENDAR_DAY: timedelta(days=1),
    CalendarWindow.BUSINESS_DAY: timedelta(days=3),
}
_WHOLE_HISTORY = timedelta(days=100_000)  # longer than the range of accepted timestamps
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FUNCTION_PHRASES = {
    AggregateFunction.SUM: "a total {} of ",
    AggregateFunction.AVG: "an average {} of ",
    AggregateFunction.MIN: "a minimum {} of ",
    AggregateFunction.MAX: "a maximum {} of ",
    AggregateFunction.COUNT: "a {} count of ",
    AggregateFunction.COUNT_DISTINCT: "a distinct {} count of ",
}


class ReasonField(NamedTuple):
    """A value in a hit's sentence. `aggregate` is set if the value is exactly one aggregate."""

    expression: SqlExpression
    aggregate: Aggregate | None


@dataclass(frozen=True)
class Scenario:
    """A compiled scenario.

    `having` and the fields of `reason` refer to `aggregates[i]` as the column `aggregate:i`.
    """

    name: str
    settings: ScenarioSettings
    where: SqlExpression | None
    having: SqlExpression
    aggregates: tuple[Aggregate, ...]
    reason: tuple[str | ReasonField, ...]

    @property
    def window_expressions(self) -> list[SqlExpression]:
        """The expressions that have one value for each window."""
        fields = (part.expression for part in self.reason if isinstance(part, ReasonField))
        return [self.having, *fields]

    @property
    def aggregated_column_names(self) -> set[str]:
        """The posting columns that the aggregates' arguments and filters use."""
        expressions = [*aggregate.expressions for aggregate in self.aggregates]
        return {*expression.column_names for expression in expressions}

    @property
    def window_column_names(self) -> set[str]:
        """The posting columns that are needed after `where` is applied."""
        names = {*expression.column_names for expression in self.window_expressions}
        names = {name for name in names if not name.startswith(AGGREGATE_PREFIX)}
        return names.union(self.aggregated_column_names, self.settings.group_by)

    @property
    def column_names(self) -> set[str]:
        """All posting columns that the scenario uses."""
        return self.window_column_names.union(self.where.column_names if self.where else ())

    @property
    def window_length(self) -> timedelta:
        """The longest time that a window can cover."""
        window = self.settings.window
        return window if isinstance(window, timedelta) else _MAX_CALENDAR_WINDOW_LENGTHS[window]

    @property
    def window_history(self) -> timedelta:
        """How far before a scored row the postings reach that decide its hits.

        A hit also depends on whether the windows that overlap its own were true, so the window
        counts twice.
        """
        return 2 * self.window_length + (self.settings.baseline or timedelta(0))

    @property
    def required_history(self) -> timedelta:
        """How much data to load before a scored row. A previous transaction can be of any age."""
        return _WHOLE_HISTORY if DAYS_SINCE_PREVIOUS in self.column_names else self.window_history

    def get_first_time(self, end_time: datetime) -> datetime:
        """Return from when the input must be complete for the window that ends at `end_time`.

        That covers its baseline, and the longest gap that the scenario tests for.
        """
        start_time = end_time - self.window_length
        if isinstance(self.settings.window, CalendarWindow):
            start_time = datetime.combine(start_time, time.min) + timedelta(days=1)
        return start_time - max(self.settings.baseline or timedelta(0), self._find_longest_gap())

    def _find_longest_gap(self) -> timedelta:
        """Return the largest number that `days_since_previous` is compared with, or zero."""
        gap_names = {DAYS_SINCE_PREVIOUS}
        expressions = [self.having, self.where] if self.where else [self.having]
        for index, aggregate in enumerate(self.aggregates):
            expressions += aggregate.expressions
            if aggregate.argument and aggregate.argument.column_names == (DAYS_SINCE_PREVIOUS,):
                gap_names.add(f"{AGGREGATE_PREFIX}{index}")
        day_counts = [*find_compared_numbers(expression, gap_names) for expression in expressions]
        return timedelta(days=min(max([0, *day_counts]), _WHOLE_HISTORY.days))


def compile_scenarios(
    settings: Mapping[str, ScenarioSettings], lists: Mapping[str, Sequence[str]]
) -> list[Scenario]:
    """Compile `alerts.scenarios`. Raises `ConfigError`, which lists every invalid one."""
    scenarios = []
    errors = []
    for name, scenario_settings in settings.items():
        try:
            scenarios.append(compile_scenario(name, scenario_settings, lists))
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        raise ConfigError("\n".join(errors))
    return scenarios


def get_required_history(scenarios: Sequence[Scenario]) -> timedelta:
    """Return how much data a run must load before its first scored row."""
    return max((scenario.required_history for scenario in scenarios), default=timedelta(0))


def get_scenario_fields(scenarios: Sequence[Scenario]) -> set[str]:
    """Return the names of the columns that `scenarios` use."""
    names = {*scenario.column_names for scenario in scenarios}
    return {name.removeprefix(LOWERCASE_PREFIX) for name in names}


def compile_scenario(
    name: str, settings: ScenarioSettings, lists: Mapping[str, Sequence[str]]
) -> Scenario:
    """Parse the SQL of `settings`. `lists` holds the values of `data.lists`.

    Raises `ConfigError`, which names the scenario and the key.
    """
    parse = partial(parse_condition, lists=lists, has_lowercase_columns=True)
    aggregates: list[Aggregate] = []

    def parse_window_expression(text: str) -> SqlExpression:
        text = substitute_parameters(text, settings.parameters, lists)
        try:
            expression = parse(extract_aggregates(text, aggregates, parse))
        except MultiRowError:
            raise SqlError(
                "the aggregates are SUM, AVG, MIN, MAX and COUNT, and they cannot be nested. "
                "Window functions and subqueries are not supported"
            ) from None
        _check_window_columns(expression, settings)
        return expression

    where = None
    if settings.where:
        with report_sql_errors(name, "where"):
            where = parse(substitute_parameters(settings.where, settings.parameters, lists))
    with report_sql_errors(name, "having"):
        having = parse_window_expression(settings.having)
        if not aggregates:
            raise SqlError("expected a condition on an aggregate, such as SUM(amount) > 10000")
    reason: list[str | ReasonField] = []
    with report_sql_errors(name, "reason"):
        for index, part in enumerate(_PLACEHOLDER.split(settings.reason or "")):
            is_text = index % 2 == 0
            reason.append(
                part if is_text else _build_field(parse_window_expression(part), aggregates)
            )
    if not settings.reason:
        reason = list(_build_default_reason(settings, aggregates, lists))
    _check_settings(name, settings, aggregates)
    return Scenario(
        name=name,
        settings=settings,
        where=where,
        having=having,
        aggregates=tuple(aggregates),
        reason=tuple(reason),
    )


@contextmanager
def report_sql_errors(name: str, key: str = "") -> Iterator[None]:
    """Convert a `SqlError` to a `ConfigError` that names `alerts.scenarios.NAME.KEY`."""
    try:
        yield
    except SqlError as error:
        raise ConfigError(f"alerts.scenarios.{name}{'.' + key if key else ''}: {error}.") from None


def _check_window_columns(expression: SqlExpression, settings: ScenarioSettings) -> None:
    segment_names = (
        p.by for p in settings.parameters.values() if isinstance(p, SegmentedParameter)
    )
    allowed_names = {*settings.group_by, *segment_names}
    for column in expression.column_names:
        name = column.removeprefix(LOWERCASE_PREFIX)
        if not name.startswith((AGGREGATE_PREFIX, SUBJECT_PREFIX)) and name not in allowed_names:
            raise SqlError(
                f"{name} must be inside an aggregate, as in MAX({name}). Only the subject's "
                "attributes and the columns of group_by have one value for a window"
            )


def _check_settings(name: str, settings: ScenarioSettings, aggregates: list[Aggregate]) -> None:
    with report_sql_errors(name, "baseline"):
        uses_baseline = any(aggregate.is_baseline for aggregate in aggregates)
        if uses_baseline and not settings.baseline:
            raise SqlError("BASELINE(...) needs the length of the baseline period, such as 90d")
        if settings.baseline and not uses_baseline:
            raise SqlError("no aggregate uses it. Write BASELINE(SUM(amount)), or remove the key")
    texts = [settings.where or "", settings.having, *_PLACEHOLDER.findall(settings.reason or "")]
    used_names = {parameter.name for text in texts for parameter in find_parameters(text)}
    with report_sql_errors(name, "parameters"):
        if unused_names := sorted(settings.parameters.keys() - used_names):
            raise SqlError(f"the SQL does not use :{unused_names[0]}")


def _build_field(expression: SqlExpression, aggregates: Sequence[Aggregate]) -> ReasonField:
    column = expression.text.strip().strip('"')
    if expression.column_names == (column,) and column.startswith(AGGREGATE_PREFIX):
        return ReasonField(expression, aggregates[int(column.removeprefix(AGGREGATE_PREFIX))])
    return ReasonField(expression, None)


def _build_default_reason(
    settings: ScenarioSettings, aggregates: Sequence[Aggregate], list_names: Collection[str]
) -> Iterator[str | ReasonField]:
    """Yield the parts of a sentence that states every aggregate and the `where` condition."""
    yield "had "
    for index, aggregate in enumerate(aggregates):
        if index:
            yield " and " if index == len(aggregates) - 1 else ", "
        noun = aggregate.argument_text if aggregate.argument else "transaction"
        yield _FUNCTION_PHRASES[aggregate.function].format(noun.replace("base_amount", "amount"))
        yield ReasonField(parse_condition(f'"{AGGREGATE_PREFIX}{index}"'), aggregate)
        if aggregate.condition:
            yield f" where {aggregate.condition_text}"
        if aggregate.is_baseline and settings.baseline:
            yield f" in the {settings.baseline / timedelta(days=1):g} days before the window"
    for column in settings.group_by:
        yield f", with {column} "
        yield ReasonField(parse_condition(f'"{column}"'), None)
    if settings.where:
        where = substitute_parameters(settings.where, settings.parameters, list_names)
        yield f", counting transactions where {' '.join(where.split())}"
