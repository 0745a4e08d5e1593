"""Evaluates `data.derived_columns` and `data.filter` on the rows of one source.

A CSV file has only strings, whereas Parquet and XLSX have types. So that an expression means the
same in every format, each column is converted to the type that its context in the expression needs.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import polars as pl
lazy from sqlglot import exp

from amlscore.core.errors import ConfigError, InputError
from amlscore.core.sql import (
    SqlError,
    SqlEvaluationError,
    SqlExpression,
    TextEdit,
    apply_edits,
    parse_expression,
    quote_identifier,
)
from amlscore.ingest.parsing.base import TEXT_DTYPES, LocationFormatter, cast_to_string
from amlscore.ingest.parsing.format_inference import FormatInference
from amlscore.ingest.parsing.numbers import parse_numbers
from amlscore.ingest.parsing.strings import parse_strings, strip_values
from amlscore.ingest.schema.header import Header, normalize_column_name
from amlscore.ingest.settings import FormatSettings
from amlscore.ingest.sources.base import POSITION, Source, SplitRows

_FILTER_KEY = "data.filter"


class _Usage(StrEnum):
    """How an expression uses a column."""

    UNCONVERTED = "value"
    ARITHMETIC = "number"
    NUMBER_COMPARISON = "compared number"
    TEXT_COMPARISON = "compared text"


class _Operand(NamedTuple):
    name: str
    usage: _Usage

    @property
    def alias(self) -> str:
        return f"{self.name} ({self.usage})"


class _Formula(NamedTuple):
    config_key: str
    expression: SqlExpression  # over the aliases of `operands`
    operands: list[_Operand]


class RowExpressions:
    """The compiled `derived_columns` and `filter_text` of a run."""

    def __init__(
        self, derived_columns: Mapping[str, str], filter_text: str | None, settings: FormatSettings
    ) -> None:
        self.formulas = {
            name: _compile_formula(f"data.derived_columns.{name}", text)
            for name, text in derived_columns.items()
        }
        self.filter = _compile_formula(_FILTER_KEY, filter_text) if filter_text else None
        self.decimal_mark = FormatInference(settings).decimal_mark
        self.null_filter_count = 0

    def list_column_names(self) -> list[str]:
        """Return the column names that the expressions use."""
        formulas = filter(None, [*self.formulas.values(), self.filter])
        return [operand.name for formula in formulas for operand in formula.operands]

    def attach_to_source(self, source: Source) -> None:
        """Give `source` the derived columns and the filter, or raise InputError."""
        if self.formulas or self.filter:
            source.set_transform(_SourceTransform(self, source))


class _Binding(NamedTuple):
    """Where an operand's values come from: a derived column, or a column of the file."""

    is_derived: bool
    name: str


class _SourceTransform:
    """`expressions`, with their operands bound to the columns of `source`.

    In a derived column, a name means the file's column, or else an earlier derived one. In the
    filter, as everywhere else in the config, a derived column hides a file's column of its name.
    """

    def __init__(self, expressions: RowExpressions, source: Source) -> None:
        self._expressions = expressions
        self._source = source
        self._file_header = source.header
        self.derived_names: list[str] = []
        self._bindings: dict[tuple[str, str], _Binding] = {}
        for name, formula in expressions.formulas.items():
            self._bind_operands(formula, prefer_derived=False)
            self.derived_names.append(name)
        self.has_filter = expressions.filter is not None
        if expressions.filter:
            self._bind_operands(expressions.filter, prefer_derived=True)

    def list_input_columns(self, columns: Sequence[str]) -> list[str]:
        formulas = self._expressions.formulas
        inputs = [name for name in columns if name not in formulas]
        pending = [formulas[name] for name in columns if name in formulas]
        if self._expressions.filter:
            pending.append(self._expressions.filter)
        while pending:
            formula = pending.pop()
            for operand in formula.operands:
                binding = self._bindings[formula.config_key, operand.name]
                if binding.is_derived:
                    pending.append(formulas[binding.name])
                else:
                    inputs.append(binding.name)
        return list(dict.fromkeys(inputs))

    def list_operand_columns(self) -> set[str]:
        return {binding.name for binding in self._bindings.values() if not binding.is_derived}

    def transform_rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> SplitRows:
        excluded = None
        if formula := self._expressions.filter:
            is_kept = self._evaluate_formula(formula, frame)
            if is_kept.dtype != pl.Boolean:
                raise ConfigError(
                    f"{_FILTER_KEY}: the result has the type {is_kept.dtype}; expected a "
                    "condition, such as status <> 'DECLINED'."
                )
            self._expressions.null_filter_count += is_kept.null_count()
            is_kept = is_kept.fill_null(False)
            if not is_kept.all():
                excluded = self._select_columns(frame.filter(~is_kept), columns, self._try_formula)
                frame = frame.filter(is_kept)
        return SplitRows(self._select_columns(frame, columns, self._evaluate_formula), excluded)

    def _bind_operands(self, formula: _Formula, *, prefer_derived: bool) -> None:
        derived = {normalize_column_name(name): name for name in self.derived_names}
        for name, _ in formula.operands:
            derived_name = derived.get(normalize_column_name(name))
            matches = self._file_header.find_columns(name)
            if derived_name and (prefer_derived or not matches):
                self._bindings[formula.config_key, name] = _Binding(True, derived_name)
            elif len(matches) == 1:
                self._bindings[formula.config_key, name] = _Binding(False, matches[0])
            else:
                raise self._build_operand_error(formula, name, is_ambiguous=bool(matches))

    def _build_operand_error(
        self, formula: _Formula, name: str, *, is_ambiguous: bool
    ) -> InputError:
        path = self._source.paths[0]
        if is_ambiguous:
            return InputError(
                f"{path}: several columns are called {name!r}. In {formula.config_key}, write "
                f'"{name}#1" for the first or "{name}#2" for the second.'
            )
        header = Header([*self._file_header.names, *self.derived_names])
        suggestion = header.find_closest_name(name)
        hint = f"Did you mean {suggestion!r}? " if suggestion else ""
        return InputError(
            f"{path}: there is no column {name!r} ({formula.config_key}). {hint}Text goes in "
            "'single quotes', and a name with spaces in \"double quotes\"."
        )

    def _select_columns(
        self,
        frame: pl.DataFrame,
        columns: Sequence[str],
        evaluate: Callable[[_Formula, pl.DataFrame], pl.Series],
    ) -> pl.DataFrame:
        formulas = self._expressions.formulas
        return pl.DataFrame(
            {
                name: evaluate(formulas[name], frame) if name in formulas else frame[name]
                for name in [*columns, POSITION]
            }
        )

    def _try_formula(self, formula: _Formula, frame: pl.DataFrame) -> pl.Series:
        """Rows may have been excluded precisely because `formula` fails on them."""
        try:
            return self._evaluate_formula(formula, frame)
        except InputError:
            return pl.repeat(None, frame.height, dtype=pl.String, eager=True)

    def _evaluate_formula(self, formula: _Formula, frame: pl.DataFrame) -> pl.Series:
        def format_location(index: int) -> str:
            position = frame[POSITION][index] if frame.height else 0
            return f"{self._source.format_location(position)}, {formula.config_key}"

        operands = {POSITION: frame[POSITION]}
        for operand in formula.operands:
            is_derived, name = self._bindings[formula.config_key, operand.name]
            if is_derived:
                values = self._evaluate_formula(self._expressions.formulas[name], frame)
            else:
                values = frame[name]
            operands[operand.alias] = self._convert_operand(values, operand.usage, format_location)
        try:
            return formula.expression.evaluate(pl.DataFrame(operands))
        except SqlEvaluationError as error:
            raise InputError(
                f"{format_location(error.row_index)}: a conversion or a function failed on this "
                "row. TRY_CAST gives NULL for a value that CAST cannot convert."
            ) from None
        except SqlError as error:
            raise ConfigError(f"{formula.config_key}: {error} ({self._source.paths[0]}).") from None

    def _convert_operand(
        self, values: pl.Series, usage: _Usage, locate: LocationFormatter
    ) -> pl.Series:
        is_text = values.dtype in TEXT_DTYPES or values.dtype == pl.Null
        if not (is_text or values.dtype.is_numeric()):
            return values
        if is_text:
            values = strip_values(cast_to_string(values, locate), [""])
        match usage:
            case _Usage.TEXT_COMPARISON:
                # With NULL, `status <> 'DECLINED'` would exclude the rows whose status is blank.
                return (values if is_text else parse_strings(values, locate)).fill_null("")
            case _Usage.NUMBER_COMPARISON if is_text:
                integers = values.cast(pl.Int64, strict=False)  # Float64 would round long ids
                if integers.null_count() == values.null_count():
                    return integers
                return parse_numbers(values, self._expressions.decimal_mark, locate)
            case _Usage.ARITHMETIC:
                return parse_numbers(values, self._expressions.decimal_mark, locate)
            case _:
                return values


def _compile_formula(config_key: str, text: str) -> _Formula:
    """Replace each column in `text` with the alias of its converted values."""
    operands = []
    edits = []
    for column in parse_expression(text).tree.find_all(exp.Column):
        identifier = column.parts[0]
        operand = _Operand(identifier.name, _infer_usage(column))
        operands.append(operand)
        span = identifier.meta
        edits.append(TextEdit(span["start"], span["end"] + 1, quote_identifier(operand.alias)))
    expression = parse_expression(apply_edits(text, edits))
    return _Formula(config_key, expression, list(dict.fromkeys(operands)))


def _infer_usage(node: exp.Expr) -> _Usage:
    parent = node.parent
    if parent is None:
        return _Usage.UNCONVERTED
    siblings = [child for child in parent.iter_expressions() if child is not node]
    if isinstance(parent, exp.Cast):
        is_float = parent.to.is_type("double", "float")
        return _Usage.ARITHMETIC if is_float else _Usage.UNCONVERTED
    if isinstance(parent, exp.Neg | exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Abs | exp.Round):
        return _Usage.ARITHMETIC
    if isinstance(parent, exp.Coalesce | exp.Nullif):
        if any(sibling.is_number for sibling in siblings):
            return _Usage.ARITHMETIC
    elif isinstance(parent, exp.Predicate):
        if any(sibling.is_number for sibling in siblings):
            return _Usage.NUMBER_COMPARISON
        if any(sibling.is_string for sibling in siblings):
            return _Usage.TEXT_COMPARISON
    # The branches of a CASE have one type, so a column beside a calculation is a number too.
    case = parent.parent if isinstance(parent, exp.If) and node.arg_key == "true" else parent
    if isinstance(case, exp.Case) and node.arg_key in ("true", "default"):
        branches = [*(branch.args["true"] for branch in case.args["ifs"]), case.args.get("default")]
        if any(map(_is_numeric_expression, branches)):
            return _Usage.ARITHMETIC
    if isinstance(parent, exp.Paren | exp.Coalesce):
        return _infer_usage(parent)
    return _Usage.UNCONVERTED


def _is_numeric_expression(node: exp.Expr | None) -> bool:
    is_arithmetic = isinstance(node, exp.Neg | exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Abs)
    return is_arithmetic or (node is not None and node.is_number)
