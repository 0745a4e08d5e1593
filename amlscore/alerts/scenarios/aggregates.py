"""Find the aggregate calls in a scenario's SQL, and replace each with a column name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl
lazy from sqlglot.tokens import Token, TokenType

from amlscore.core.sql import (
    SqlError,
    SqlExpression,
    TextEdit,
    apply_edits,
    quote_identifier,
    tokenize_sql,
)

AGGREGATE_PREFIX = "aggregate:"
_BASELINE = "BASELINE"


class AggregateFunction(StrEnum):
    SUM = "SUM"
    AVG = "AVG"
    MIN = "MIN"
    MAX = "MAX"
    COUNT = "COUNT"
    COUNT_DISTINCT = "COUNT DISTINCT"


@dataclass(frozen=True)
class Aggregate:
    """`function(argument) FILTER (WHERE condition)` over the window, or over its baseline."""

    function: AggregateFunction
    argument: SqlExpression | None  # None for COUNT(*)
    condition: SqlExpression | None = None
    is_baseline: bool = False
    # The SQL as written, for messages.
    text: str = field(default="", compare=False)
    argument_text: str = field(default="", compare=False)
    condition_text: str = field(default="", compare=False)

    @property
    def expressions(self) -> list[SqlExpression]:
        return [expression for expression in (self.argument, self.condition) if expression]

    def infer_dtype(self, schema: Mapping[str, pl.DataType]) -> pl.DataType:
        """Return the result's type on postings of `schema`, or raise `SqlError`."""
        if self.condition:
            self.condition.check_condition(schema)
        dtype = self.argument.infer_dtype(schema) if self.argument else pl.Int64()
        if self.function in (AggregateFunction.MIN, AggregateFunction.MAX):
            return dtype
        if self.function in (AggregateFunction.COUNT, AggregateFunction.COUNT_DISTINCT):
            return pl.Int64()
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise SqlError(f"{self.text} needs numbers, but its argument has the type {dtype}")
        return pl.Float64()


def extract_aggregates(
    text: str, aggregates: list[Aggregate], parse: Callable[[str], SqlExpression]
) -> str:
    """Return `text` with each aggregate call replaced by the column `aggregate:INDEX`.

    INDEX is its position in `aggregates`, to which new ones are appended. `parse` compiles an
    argument or a FILTER condition. Raises `SqlError`.
    """
    tokens = tokenize_sql(text)
    edits = []
    index = 0
    while index < len(tokens):
        name = _get_called_name(tokens, index)
        if name != _BASELINE and name not in AggregateFunction:
            index += 1
            continue
        aggregate, last_index = _parse_call(text, tokens, index, parse)
        if aggregate not in aggregates:
            aggregates.append(aggregate)
        column = quote_identifier(f"{AGGREGATE_PREFIX}{aggregates.index(aggregate)}")
        edits.append(TextEdit(tokens[index].start, tokens[last_index].end + 1, column))
        index = last_index + 1
    return apply_edits(text, edits)


def _parse_call(
    text: str, tokens: list[Token], start: int, parse: Callable[[str], SqlExpression]
) -> tuple[Aggregate, int]:
    """Return the aggregate whose name is `tokens[start]`, and the index of its last token."""

    def get_text(first: int, last: int) -> str:
        return text[tokens[first].start : tokens[last].end + 1] if first <= last else ""

    is_baseline = _get_called_name(tokens, start) == _BASELINE
    name_index = start + 2 if is_baseline else start
    baseline_error = SqlError("BASELINE takes one aggregate, as in BASELINE(SUM(amount))")
    name = _get_called_name(tokens, name_index)
    if name not in AggregateFunction:
        raise baseline_error
    function = AggregateFunction(name)
    end = _find_closing_parenthesis(tokens, name_index + 1)
    argument_start = name_index + 2
    if tokens[argument_start].token_type == TokenType.DISTINCT:
        if function != AggregateFunction.COUNT:
            raise SqlError(f"DISTINCT is allowed in COUNT only, not in {function}")
        function = AggregateFunction.COUNT_DISTINCT
        argument_start += 1
    argument_text = get_text(argument_start, end - 1)
    counts_rows = function == AggregateFunction.COUNT and argument_text == "*"

    condition_text = ""
    if _get_called_name(tokens, end + 1) == "FILTER":
        where_index = end + 3
        end = _find_closing_parenthesis(tokens, end + 2)
        condition_text = get_text(where_index + 1, end - 1)
        if tokens[where_index].token_type != TokenType.WHERE or not condition_text:
            raise SqlError("expected FILTER (WHERE condition)")
    if is_baseline:
        end += 1
        if end != _find_closing_parenthesis(tokens, start + 1):
            raise baseline_error
    aggregate = Aggregate(
        function=function,
        argument=None if counts_rows else parse(argument_text),
        condition=parse(condition_text) if condition_text else None,
        is_baseline=is_baseline,
        text=" ".join(get_text(start, end).split()),
        argument_text=" ".join(argument_text.split()),
        condition_text=" ".join(condition_text.split()),
    )
    return aggregate, end


def _get_called_name(tokens: list[Token], index: int) -> str:
    """Return the upper-case text of `tokens[index]` if a parenthesis follows it, else ''."""
    is_call = index + 1 < len(tokens) and tokens[index + 1].token_type == TokenType.L_PAREN
    return tokens[index].text.upper() if is_call else ""


def _find_closing_parenthesis(tokens: list[Token], opening_index: int) -> int:
    depth = 0
    for index in range(opening_index, len(tokens)):
        if tokens[index].token_type == TokenType.L_PAREN:
            depth += 1
        elif tokens[index].token_type == TokenType.R_PAREN:
            depth -= 1
        if depth == 0:
            return index
    raise SqlError("a parenthesis is not closed")
