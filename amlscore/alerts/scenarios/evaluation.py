"""Validate compiled scenarios against the input, and evaluate them on its transactions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import TypedDict, Unpack

import numpy as np
import polars as pl

from amlscore.alerts.parties import PartyDirectory, extract_party_id, extract_party_type
from amlscore.alerts.scenarios.aggregates import AGGREGATE_PREFIX
from amlscore.alerts.scenarios.descriptions import encode_values, format_sentences
from amlscore.alerts.scenarios.hits import WindowHits, find_hits, group_postings
from amlscore.alerts.scenarios.postings import (
    ACCOUNT_INDEX,
    IS_NEW,
    POSTING_ID,
    SUBJECT,
    TIME,
    Partition,
    PostingReader,
    release_partitions,
)
from amlscore.alerts.scenarios.scenario import (
    Scenario,
    get_required_history,
    get_scenario_fields,
    report_sql_errors,
)
from amlscore.alerts.scenarios.schemas import SCENARIO_HITS
from amlscore.alerts.scenarios.windows import GROUP, WindowEvaluator, build_windows
from amlscore.alerts.sql.conditions import LOWERCASE_PREFIX, UNKNOWN_COLUMN_HINT
from amlscore.alerts.sql.data_columns import DataColumns
from amlscore.core.errors import ConfigError
from amlscore.core.sql import check_column_name
from amlscore.core.thread_pool import parallel_map
from amlscore.core.time_units import EPOCH, to_microseconds
from amlscore.core.warning_collector import RunLogger
from amlscore.runtime.workspace import Workspace

log = RunLogger(__name__)

_NO_IDS = np.empty(0, np.int64)


class HitOptions(TypedDict, total=False):
    data_start: datetime  # the first timestamp of the whole input; default: of the loaded rows
    reported_ids: Mapping[str, np.ndarray]  # by scenario, the `posting_ids` of earlier runs' hits
    end_row: int | None  # the first row to ignore, since a later run scores it
    describe: bool  # false leaves `sentence` and `values` null, which saves their cost


class ScenarioEvaluator:
    """Finds the hits of `scenarios` in `data`, whose accounts `directory` maps to subjects.

    Raises `ConfigError`, which lists every scenario that does not fit the input's columns.
    """

    def __init__(
        self, scenarios: Sequence[Scenario], data: DataColumns, directory: PartyDirectory
    ) -> None:
        self.scenarios = scenarios
        self.transactions = data.transactions
        self._data = data
        self._directory = directory
        self._fields = data.transactions.fields
        # Neighbours share their filtered postings, their windows and their aggregates.
        self._sorted_scenarios = sorted(scenarios, key=self._get_window_key)
        self._column_names = {*self._get_column_names(scenario) for scenario in scenarios}
        self._reader = None
        if scenarios:
            self._reader = self._create_reader(np.empty(0, np.int64))
            self._validate_scenarios(scenarios, self._reader)

    def find_hits(
        self, new_rows: np.ndarray, workspace: Workspace, **options: Unpack[HitOptions]
    ) -> pl.DataFrame:
        """Return the hits that `new_rows` cause, in time order, with `SCENARIO_HITS`.

        `new_rows` are the sorted indices of the rows that this run scores; other rows are
        history. `workspace` holds the postings, on disk if they exceed its memory limit.
        """
        hits = pl.concat(self.map_hits(lambda frame: frame, new_rows, workspace, **options))
        return hits.sort("period_end", "scenario", "subject_type", "subject", "row", "sentence")

    def map_hits[Result](
        self,
        function: Callable[[pl.DataFrame], Result],
        new_rows: np.ndarray,
        workspace: Workspace,
        **options: Unpack[HitOptions],
    ) -> list[Result]:
        """Like `find_hits`, but return `function` of each part of the hits, starting with none.

        One part has all hits of a scenario for some subjects.
        """
        results = [function(SCENARIO_HITS.to_frame())]
        if self._reader is None or not len(new_rows):
            return results
        end_row = options.get("end_row")
        row_range = range(
            self._find_start_row(int(new_rows[0]), get_required_history(self.scenarios)),
            len(self.transactions.table) if end_row is None else end_row,
        )
        if not row_range:
            return results
        reader = self._reader
        if self._directory.accounts is None:
            reader = self._create_reader(new_rows)
        partitions = reader.build_partitions(self._column_names, new_rows, row_range, workspace)
        if not any(partition.posting_count for partition in partitions):
            log.error(
                "alerts.scenarios cannot fire: none of the %s scored rows has an account of the "
                "bank. Check that data.accounts uses the account ids of the transactions.",
                f"{len(new_rows):,}",
            )
        data_start = options.get("data_start") or self.transactions.start or EPOCH
        start_time = to_microseconds(datetime.combine(data_start, time.min) - EPOCH)
        window_history = max(scenario.window_history for scenario in self.scenarios)
        first_window_row = self._find_start_row(int(new_rows[0]), window_history)
        reported_ids = options.get("reported_ids", {})

        def evaluate_partition(partition: Partition) -> list[Result]:
            postings = reader.read_partition(partition, self._column_names)
            if first_window_row > row_range.start:  # earlier rows served `days_since_previous`
                postings = postings.filter(pl.col(POSTING_ID) >= 2 * first_window_row)
            return [
                function(self._build_frame(scenario, hits, reader, options.get("describe", True)))
                for scenario, hits in self._iterate_hits(postings, start_time, reported_ids)
            ]

        results += [*part for part in parallel_map(evaluate_partition, partitions)]
        release_partitions(partitions, workspace)
        return results

    def report_blank_columns(self, new_rows: np.ndarray) -> None:
        """Log an error for each scenario that uses a column that is unexpectedly blank."""
        assert self._reader is not None
        sources = self._reader.get_sources(get_scenario_fields(self.scenarios))
        blank_names = self._data.find_blank_columns(sources, new_rows)
        for scenario in self.scenarios:
            if names := sorted(blank_names & get_scenario_fields([scenario])):
                log.error(
                    "alerts.scenarios.%s uses %s, which is blank in all %s scored rows. Check "
                    "that the input still provides that column.",
                    scenario.name,
                    " and ".join(names),
                    f"{len(new_rows):,}",
                )

    def _iterate_hits(
        self, postings: pl.DataFrame, data_start: int, reported_ids: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[Scenario, WindowHits]]:
        postings = postings.rename({SUBJECT: GROUP})
        for by_currency, group_scenarios in groupby(
            self._sorted_scenarios, self._is_split_by_currency
        ):
            grouped_postings = group_postings(postings, ["currency"] if by_currency else [])
            for _, window_scenarios in groupby(group_scenarios, self._get_window_key):
                scenarios = list(window_scenarios)
                evaluator = self._create_window_evaluator(grouped_postings, scenarios, data_start)
                for scenario in scenarios:
                    with report_sql_errors(scenario.name, "having"):
                        hits = find_hits(
                            evaluator, scenario, reported_ids.get(scenario.name, _NO_IDS)
                        )
                    if hits:
                        yield scenario, hits

    def _create_window_evaluator(
        self, postings: pl.DataFrame, scenarios: Sequence[Scenario], data_start: int
    ) -> WindowEvaluator:
        """`scenarios` have the same `where`, `group_by`, `window` and `baseline`."""
        names = {*self._get_column_names(scenario, with_where=False) for scenario in scenarios}
        selected = postings[GROUP, TIME, POSTING_ID, IS_NEW, ACCOUNT_INDEX, *names]
        scenario = scenarios[0]
        if scenario.where:
            with report_sql_errors(scenario.name, "where"):
                selected = selected.filter(scenario.where.evaluate(postings))
        selected = group_postings(selected, scenario.settings.group_by)
        return WindowEvaluator(selected, build_windows(selected, scenario.settings, data_start))

    def _build_frame(
        self, scenario: Scenario, hits: WindowHits, reader: PostingReader, describe: bool
    ) -> pl.DataFrame:
        # A directory of these accounts alone avoids a pass over the whole accounts table.
        indices = hits.frame[ACCOUNT_INDEX]
        directory = PartyDirectory(reader.accounts[indices.unique()])
        accounts = reader.accounts["account"].gather(indices)
        parties = directory.describe_accounts(accounts)
        party = pl.col("account").replace_strict(parties["account"], parties["party"])
        frame = hits.frame.with_columns(account=accounts).with_columns(
            scenario=pl.lit(scenario.name),
            priority=scenario.settings.priority,
            subject_type=extract_party_type(party),
            subject=extract_party_id(party),
            sentence=None,
            values=None,
        )
        if describe:
            base_currency = self.transactions.base_currency
            with report_sql_errors(scenario.name, "reason"):
                frame = frame.with_columns(
                    sentence=format_sentences(hits, scenario, frame["subject"], base_currency),
                    values=encode_values(hits, scenario),
                )
        return frame[SCENARIO_HITS.names()].cast(SCENARIO_HITS)

    def _create_reader(self, new_rows: np.ndarray) -> PostingReader:
        accounts = self._directory.accounts
        if accounts is None:
            names = _find_accounts(self._data, new_rows)
            if self._directory.internal_accounts is not None:
                names = names.filter(names.is_in(self._directory.internal_accounts.implode()))
            accounts = names.to_frame("account")
        return PostingReader(self._data, accounts)

    def _find_start_row(self, first_new_row: int, history: timedelta) -> int:
        table = self.transactions.table
        first_time = table.read(["timestamp"], first_new_row, first_new_row + 1).item()
        return table.search_sorted("timestamp", first_time - history)

    def _is_split_by_currency(self, scenario: Scenario) -> bool:
        """Without rates, `base_amount` is `amount`, and each currency is aggregated apart."""
        lacks_rates = "base_amount" not in self._fields and "currency" in self._fields
        return lacks_rates and "base_amount" in scenario.aggregated_column_names

    def _get_window_key(self, scenario: Scenario) -> tuple[bool, str]:
        settings = scenario.settings
        where = scenario.where and scenario.where.text
        key = (where, settings.group_by, settings.window, settings.baseline)
        return self._is_split_by_currency(scenario), repr(key)

    def _get_column_names(self, scenario: Scenario, *, with_where: bool = True) -> set[str]:
        names = scenario.column_names if with_where else scenario.window_column_names
        is_unconverted = "amount" in scenario.aggregated_column_names and "currency" in self._fields
        if is_unconverted or self._is_split_by_currency(scenario):
            names.add("currency")
        return names

    def _validate_scenarios(self, scenarios: Sequence[Scenario], reader: PostingReader) -> None:
        if "timestamp" not in self._fields or not self._fields & {"sender", "receiver"}:
            raise ConfigError(
                "alerts.scenarios needs timestamps and accounts. Name their columns under "
                "data.columns."
            )
        errors = []
        for scenario in scenarios:
            try:
                self._validate_scenario(scenario, reader)
            except ConfigError as error:
                errors.append(str(error))
        if errors:
            raise ConfigError("\n".join(errors))

    def _validate_scenario(self, scenario: Scenario, reader: PostingReader) -> None:
        names = self._get_column_names(scenario)
        with report_sql_errors(scenario.name):
            for name in sorted(names):
                check_column_name(
                    name.removeprefix(LOWERCASE_PREFIX), reader.column_names, UNKNOWN_COLUMN_HINT
                )
        postings = reader.read_empty_partition(names)
        schema = postings.schema
        if scenario.where:
            with report_sql_errors(scenario.name, "where"):
                scenario.where.check_condition(schema)
        with report_sql_errors(scenario.name, "having"):
            for index, aggregate in enumerate(scenario.aggregates):
                schema[f"{AGGREGATE_PREFIX}{index}"] = aggregate.infer_dtype(schema)
            scenario.having.check_condition(schema)
        with report_sql_errors(scenario.name, "reason"):
            for expression in scenario.window_expressions[1:]:
                expression.infer_dtype(schema)


def _find_accounts(data: DataColumns, rows: np.ndarray) -> pl.Series:
    """Return the distinct senders and receivers from the first to the last of `rows`."""
    accounts = [pl.Series(dtype=pl.String)]
    if len(rows):
        table = data.transactions.table
        for _, sides in table.iter_segments(
            ["sender", "receiver"], int(rows[0]), int(rows[-1]) + 1
        ):
            accounts = [pl.concat([*accounts, *sides]).drop_nulls().unique()]
    return accounts[0]
