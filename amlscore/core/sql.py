"""SQL expressions from the config: sqlglot parses and validates them, and Polars evaluates them.

Polars receives the user's own text, never SQL that sqlglot generated, so an expression means
what the Polars documentation says.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

lazy import polars as pl
lazy import sqlglot
lazy from sqlglot import exp
lazy from sqlglot.tokens import Token, TokenType

# An alias is evaluated lazily, whereas a dataclass field annotation would import sqlglot.
type SyntaxTree = exp.Expr

_DIALECT = "duckdb"  # sqlglot has no Polars dialect; this one has the same operators
# Polars functions that depend on other rows or change the row count, and that sqlglot does not
# classify as aggregates.
_MULTI_ROW_FUNCTIONS = frozenset(
    {"ANY_VALUE", "APPROX_COUNT_DISTINCT", "COLUMNS", "RANDOM", "ROW_NUMBER", "TOTAL", "UNNEST"}
)
_SYNTAX_HINT = (
    "Write numbers without separators or suffixes (10000), text in 'single quotes', "
    'and a name with spaces in "double quotes"'
)


class SqlError(ValueError):
    """An invalid expression. The message holds no cell values; the caller adds the config key."""


class SqlEvaluationError(SqlError):
    """A valid expression that fails on a value, first in the row `row_index` of the frame."""

    def __init__(self, column_names: Collection[str], row_index: int) -> None:
        super().__init__(
            f"cannot be evaluated on a value of {', '.join(column_names)}: a conversion or a "
            "function failed. TRY_CAST gives NULL for a value that CAST cannot convert"
        )
        self.row_index = row_index


class MultiRowError(SqlError):
    """An expression whose value for a row depends on other rows."""


class ParameterReference(NamedTuple):
    """A `:name` that occupies the characters from `start` up to `end` (exclusive)."""

    name: str
    start: int
    end: int


class TextEdit(NamedTuple):
    """Replaces the characters from `start` up to `end` (exclusive) with `replacement`."""

    start: int
    end: int
    replacement: str


@dataclass(frozen=True)
class SqlExpression:
    """A validated expression whose value for a row depends on that row alone."""

    text: str
    column_names: tuple[str, ...]  # in order of first use
    tree: SyntaxTree = field(compare=False, repr=False)

    def check_columns(self, available_names: Collection[str]) -> None:
        """Raise `SqlError`, with the closest name, if a column is not in `available_names`."""
        for name in self.column_names:
            check_column_name(name, available_names)

    def infer_dtype(self, schema: Mapping[str, pl.DataType]) -> pl.DataType:
        """Return the result's type on columns of `schema`, or raise `SqlError`."""
        self.check_columns(schema)
        # Polars reports some type errors only when it has a row to compute.
        null_row = pl.DataFrame(schema={name: schema[name] for name in self.column_names}).clear(1)
        try:
            return self._select(null_row).dtype
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise SqlError(str(error).strip().splitlines()[0]) from None

    def check_condition(self, schema: Mapping[str, pl.DataType]) -> None:
        """Raise `SqlError` unless the result on columns of `schema` is true or false."""
        dtype = self.infer_dtype(schema)
        if dtype != pl.Boolean:
            raise SqlError(
                f"the result has the type {dtype}; expected a condition, such as amount > 100"
            )

    def evaluate(self, frame: pl.DataFrame) -> pl.Series:
        """Return one value for each row of `frame`, or raise `SqlError`."""
        try:
            return self._select(frame)
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            # Polars quotes the failing values, which must not reach a log.
            self.infer_dtype(frame.schema)
            raise SqlEvaluationError(self.column_names, self._find_failing_row(frame)) from None

    def _select(self, frame: pl.DataFrame) -> pl.Series:
        # The line break ends a trailing comment, and the parentheses rule out an alias.
        return frame.sql(f"SELECT ({self.text}\n) AS value FROM self").to_series()

    def _find_failing_row(self, frame: pl.DataFrame) -> int:
        start = 0
        end = frame.height
        while end - start > 1:
            middle = (start + end) // 2
            try:
                self._select(frame[start:middle])
            except pl.exceptions.PolarsError, pl.exceptions.PanicException:
                end = middle
            else:
                start = middle
        return start


def parse_expression(text: str) -> SqlExpression:
    """Parse all of `text` as one row-wise Polars SQL expression, or raise `SqlError`."""
    tokens = tokenize_sql(text)
    tree = _parse_tokens(tokens, text)
    _check_row_wise(tree, tokens)
    for comparison in tree.find_all(exp.EQ, exp.NEQ):
        if any(isinstance(operand, exp.Null) for operand in comparison.iter_expressions()):
            raise SqlError("a comparison with NULL is never true. Write IS NULL or IS NOT NULL")
    column_names = (column.parts[0].name for column in tree.find_all(exp.Column, bfs=False))
    return SqlExpression(text, tuple(dict.fromkeys(column_names)), tree)


def check_column_name(name: str, available_names: Collection[str], suffix: str = "") -> None:
    """Raise `SqlError` if `name` is not in `available_names`. Its message ends with `suffix`."""
    if name not in available_names:
        names = {other.lower(): other for other in sorted(available_names)}
        matches = difflib.get_close_matches(name.lower(), names, 1)
        hint = f"Did you mean {names[matches[0]]}? " if matches else ""
        raise SqlError(f"there is no column {name}. {hint}Text goes in 'single quotes'{suffix}")


def find_parameters(text: str) -> list[ParameterReference]:
    """Return each `:name` in `text` that is outside quotes and comments."""
    return [
        ParameterReference(token.text, colon.start, token.end + 1)
        for colon, token in pairwise(tokenize_sql(text))
        if colon.token_type == TokenType.COLON and token.start == colon.end + 1
    ]


def tokenize_sql(text: str) -> list[Token]:
    """Split `text` into tokens, whose `start` and `end` (inclusive) are character offsets."""
    try:
        return sqlglot.tokenize(text, _DIALECT)
    except sqlglot.TokenError:
        raise SqlError(f"a quote or a comment is not closed. {_SYNTAX_HINT}") from None


def apply_edits(text: str, edits: Iterable[TextEdit]) -> str:
    """Return `text` with `edits` applied. Their offsets refer to `text` and must not overlap."""
    for edit in sorted(set(edits), reverse=True):
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    return text


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL column name."""
    return '"' + name.replace('"', '""') + '"'


def quote_string(value: str) -> str:
    """Return `value` as a SQL string literal."""
    return "'" + value.replace("'", "''") + "'"


def _parse_tokens(tokens: list[Token], text: str) -> exp.Expr:
    if not tokens:
        raise SqlError("the expression is empty")
    for token in tokens:
        source = text[token.start : token.end + 1]
        is_malformed_number = token.token_type == TokenType.NUMBER and source != token.text
        if is_malformed_number or token.token_type == TokenType.SEMICOLON:
            raise SqlError(f"invalid SQL at {source!r}. {_SYNTAX_HINT}")
        if token.token_type == TokenType.XOR:  # the dialect lacks XOR, and OR has its syntax
            token.token_type = TokenType.OR
    parser = sqlglot.Dialect.get_or_raise(_DIALECT).parser()
    try:
        (tree,) = parser.parse_into(exp.Condition, tokens, text)
    except sqlglot.ParseError as error:
        location = f" at {error.errors[0]['highlight']!r}" if error.errors else ""
        raise SqlError(f"invalid SQL{location}. {_SYNTAX_HINT}") from None
    if tree is None:
        raise SqlError(f"invalid SQL. {_SYNTAX_HINT}")
    for previous, token in pairwise(tokens):
        if previous.token_type == token.token_type == TokenType.STRING:
            raise SqlError(f"expected an operator or a comma before {token.text!r}")
    return tree


def _check_row_wise(tree: exp.Expr, tokens: list[Token]) -> None:
    """Otherwise a row's result would depend on which rows are read together."""
    called_names = {
        token.text.upper()
        for token, following in pairwise(tokens)
        if following.token_type == TokenType.L_PAREN
    }
    multi_row_node = tree.find(exp.AggFunc, exp.Window, exp.Query, exp.Star)
    if multi_row_node or called_names & _MULTI_ROW_FUNCTIONS:
        raise MultiRowError(
            "the expression must depend on one row alone; aggregates, window functions, "
            "subqueries and random numbers are not allowed here"
        )
    if tree.find(exp.Placeholder, exp.Parameter):
        raise SqlError("parameters are not allowed here")
