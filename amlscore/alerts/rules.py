"""Named SQL conditions from the config, which flag a transaction regardless of its score."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from amlscore.alerts.sql.conditions import UNKNOWN_COLUMN_HINT, parse_condition
from amlscore.alerts.sql.data_columns import ColumnKind, ColumnSource, DataColumns
from amlscore.core.errors import ConfigError
from amlscore.core.sql import SqlError, SqlEvaluationError, SqlExpression, check_column_name
from amlscore.core.warning_collector import RunLogger
from amlscore.features.catalog.builder import Feature, build_catalog
from amlscore.features.catalog.definitions import AccountAttribute, ExtraColumn, TransactionField
from amlscore.features.catalog.feature import SIDES
from amlscore.features.spec import FeatureSpec
from amlscore.ingest.reference_tables.accounts import ATTRIBUTE, Accounts
from amlscore.ingest.transactions import Transactions

log = RunLogger(__name__)

RULE_HITS_SCHEMA = pl.Schema({"row": pl.Int64(), "rules": pl.List(pl.String)})
BATCH_SIZE = 2**18


def get_rule_fields(rules: Mapping[str, str], list_names: Collection[str]) -> frozenset[str]:
    """Return the column and feature names in `rules`. `Rules` reports those that do not parse."""
    names: set[str] = set()
    for text in rules.values():
        with suppress(SqlError):
            names.update(parse_condition(text, dict.fromkeys(list_names, ())).column_names)
    return frozenset(names)


class RuleSet:
    """The conditions of `alerts.rules`, validated against the input and the model's features.

    `rules` maps each name to its SQL text, and `spec` is None without a model. `features` holds
    the catalog indices of the features that the conditions need. Raises `ConfigError`, which
    lists every invalid rule.
    """

    def __init__(
        self,
        rules: Mapping[str, str],
        transactions: Transactions,
        accounts: Accounts | None,
        spec: FeatureSpec | None,
        lists: Mapping[str, Sequence[str]],
    ) -> None:
        text_extras = [c.name for c in spec.extras if c.categories is not None] if spec else []
        self._data = DataColumns(transactions, accounts, text_extras)
        self._catalog = build_catalog(spec) if spec and rules else []
        sources = _resolve_names(self._data, self._catalog, spec)
        errors: dict[str, SqlError] = {}
        self._conditions: dict[str, SqlExpression] = {}
        for name, text in rules.items():
            try:
                self._conditions[name] = _parse_rule(text, sources, lists)
            except SqlError as error:
                errors[name] = error

        used_names = {*condition.column_names for condition in self._conditions.values()}
        self._data_sources = {name: source for name in used_names if (source := sources[name])}
        feature_names = used_names - self._data_sources.keys()
        self.feature_indices = [i for i, f in enumerate(self._catalog) if f.name in feature_names]

        errors |= self._find_type_errors()
        if errors:
            lines = (f"alerts.rules.{name}: {errors[name]}." for name in rules if name in errors)
            raise ConfigError("\n".join(lines))

    def find_hits(self, rows: np.ndarray, features: np.ndarray) -> pl.DataFrame:
        """Return the matching rows with the names of their rules, in the schema `HITS`.

        `rows` are sorted row indices, and `features` has shape `(len(rows), len(self.features))`.
        """
        if not self._conditions:
            return RULE_HITS_SCHEMA.to_frame()
        frame = self._read_frame(rows, features)
        masks = [self._evaluate_rule(name, frame, rows) for name in self._conditions]
        matches = pl.DataFrame([pl.Series("row", rows, pl.Int64), *masks])
        mask_columns = [pl.nth(index) for index in range(1, matches.width)]
        names = (
            pl.when(mask).then(pl.lit(name))
            for name, mask in zip(self._conditions, mask_columns, strict=True)
        )
        return matches.filter(pl.any_horizontal(mask_columns)).select(
            "row", rules=pl.concat_list(names).list.drop_nulls()
        )

    def count_matches(self) -> dict[str, int | None]:
        """Count each rule's matches in the whole input; None for a rule that needs features."""
        counts = {
            name: 0
            for name, condition in self._conditions.items()
            if self._data_sources.keys() >= set(condition.column_names)
        }
        row_count = len(self._data.transactions.table) if counts else 0
        for start in range(0, row_count, BATCH_SIZE):
            rows = np.arange(start, min(start + BATCH_SIZE, row_count))
            frame = self._data.read_columns(self._data_sources, rows)
            for name in counts:
                counts[name] += int(self._evaluate_rule(name, frame, rows).sum())
        return {name: counts.get(name) for name in self._conditions}

    def report_blank_columns(self, rows: np.ndarray, hits: pl.DataFrame) -> None:
        """Log an error for each rule that has no `hits` and names an unexpectedly blank column.

        `rows` are the sorted indices of all rows that the run scored.
        """
        if not self._conditions:
            return
        blank_names = self._data.find_blank_columns(self._data_sources, rows)
        fired_rules = set(hits["rules"].explode())
        for name, condition in self._conditions.items():
            columns = [column for column in condition.column_names if column in blank_names]
            if columns and name not in fired_rules:
                log.error(
                    "alerts.rules.%s matched nothing, and %s is blank in all %s scored rows. "
                    "Check that the input still provides that column.",
                    name,
                    " and ".join(columns),
                    f"{len(rows):,}",
                )

    def _evaluate_rule(self, name: str, frame: pl.DataFrame, rows: np.ndarray) -> pl.Series:
        try:
            return self._conditions[name].evaluate(frame).alias(f"rule:{name}")
        except SqlEvaluationError as error:
            location = self._data.transactions.format_location(int(rows[error.row_index]))
            raise ConfigError(f"alerts.rules.{name}: at {location}, it {error}.") from None

    def _find_type_errors(self) -> dict[str, SqlError]:
        if not self._conditions:
            return {}
        no_features = np.empty((0, len(self.feature_indices)), np.float32)
        schema = self._read_frame(np.empty(0, np.int64), no_features).schema
        errors = {}
        for name, condition in self._conditions.items():
            try:
                condition.check_condition(schema)
            except SqlError as error:
                errors[name] = error
        return errors

    def _read_frame(self, rows: np.ndarray, features: np.ndarray) -> pl.DataFrame:
        # NaN becomes null, since Polars orders NaN above every number.
        feature_columns = (
            pl.Series(self._catalog[index].name, values, nan_to_null=True)
            for index, values in zip(self.feature_indices, features.T, strict=True)
        )
        return pl.DataFrame([*self._data.read_columns(self._data_sources, rows), *feature_columns])


def _parse_rule(
    text: str, sources: Mapping[str, ColumnSource | None], lists: Mapping[str, Sequence[str]]
) -> SqlExpression:
    condition = parse_condition(text, lists)
    if not condition.column_names:
        raise SqlError("expected a condition on a column or a feature, such as amount > 100")
    for name in condition.column_names:
        check_column_name(name, sources, UNKNOWN_COLUMN_HINT)
    return condition


def _resolve_names(
    data: DataColumns, features: list[Feature], spec: FeatureSpec | None
) -> dict[str, ColumnSource | None]:
    """Map every name that a rule can use to its data column, or to None for a computed feature."""
    sources: dict[str, ColumnSource | None] = dict(data.secondary_sources)
    available_sources = {*data.primary_sources.values(), *data.secondary_sources.values()}
    for feature in features:
        assert spec is not None
        match feature.definition:
            case ExtraColumn(index):
                source = ColumnSource(ColumnKind.EXTRA, spec.extras[index].name)
            case AccountAttribute(side, index):
                column = ATTRIBUTE + spec.attributes[index].name
                source = ColumnSource(ColumnKind.ACCOUNT, column, SIDES[side])
            case TransactionField() if feature.categorical or feature.name == "cross_border":
                continue  # a secondary source of the same name has the exact values
            case _:
                sources[feature.name] = None
                continue
        if source in available_sources:
            sources[feature.name] = source
    return sources | data.primary_sources
