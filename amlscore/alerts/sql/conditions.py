"""How rules and scenarios treat named lists, letter case and the sign of an amount."""

from collections.abc import Collection, Iterator, Mapping, Sequence

lazy from sqlglot import exp

from amlscore.core.sql import (
    SqlExpression,
    TextEdit,
    apply_edits,
    find_parameters,
    parse_expression,
    quote_identifier,
    quote_string,
)

LOWERCASE_PREFIX = "lower:"
UNKNOWN_COLUMN_HINT = (
    ", and a column of your own must be listed in data.extra_features, data.accounts.attributes "
    "or, for a list, data.lists"
)
AMOUNT_COLUMNS = frozenset({"amount", "base_amount"})
CASE_INSENSITIVE_COLUMNS = frozenset(
    {"type", "type_code", "currency", "currency_code", "direction", "country"}
    | {f"{party}_country" for party in ("sender", "receiver", "subject", "counterparty")}
)


def parse_condition(
    text: str,
    lists: Mapping[str, Sequence[str]] | None = None,
    *,
    has_lowercase_columns: bool = False,
) -> SqlExpression:
    """Parse `text` as a row-wise expression that ignores letter case and the amount's sign.

    A comparison of one of `CASE_INSENSITIVE_COLUMNS` with literal text ignores case. An amount
    is its absolute value, unless the expression tests its sign, as `amount < 0` does.

    Args:
        text: Polars SQL.
        lists: The values of each list that may follow `IN`, as `name` or `:name`.
        has_lowercase_columns: Whether the caller computes `LOWER(name)` once for many
            expressions, and provides it as the column `lower:name`.
    """
    lists = lists or {}
    list_references = (item for item in find_parameters(text) if item.name in lists)
    text = apply_edits(
        text, (TextEdit(start, end, quote_identifier(name)) for name, start, end in list_references)
    )
    tree = parse_expression(text).tree
    columns = list(tree.find_all(exp.Column, bfs=False))
    keeps_sign = any(_is_sign_test(column) for column in columns if column.name in AMOUNT_COLUMNS)
    edits = []
    column_names = []
    for column in columns:
        name = column.parts[0].name
        sql = quote_identifier(name)
        operands = _get_compared_operands(column)
        if _is_list(column, lists):
            edits.append(_expand_list(column, lists[name]))
            continue
        has_list = any(_is_list(operand, lists) for operand in operands)
        has_text = bool(operands) and all(operand.is_string for operand in operands)
        if name in CASE_INSENSITIVE_COLUMNS and (has_list or has_text):
            name = LOWERCASE_PREFIX + name if has_lowercase_columns else name
            sql = quote_identifier(name) if has_lowercase_columns else f"LOWER({sql})"
            literals = operands if has_text else []
            edits += [_replace_token(item, quote_string(item.name.lower())) for item in literals]
        elif has_list:
            sql = f"CAST({sql} AS VARCHAR)"  # a list's values are text
        elif name in AMOUNT_COLUMNS and not keeps_sign:
            sql = f"ABS({sql})"
        edits.append(_replace_token(column.parts[0], sql))
        column_names.append(name)
    return SqlExpression(apply_edits(text, edits), tuple(dict.fromkeys(column_names)), tree)


def find_compared_numbers(expression: SqlExpression, names: Collection[str]) -> Iterator[float]:
    """Yield the numbers in each comparison that has one of the columns `names` as an operand."""
    for column in expression.tree.find_all(exp.Column):
        if column.name in names and isinstance(column.parent, exp.Predicate):
            literals = column.parent.find_all(exp.Literal)
            yield from (float(literal.name) for literal in literals if literal.is_number)


def _get_compared_operands(column: exp.Column) -> list[exp.Expr]:
    """Return what `column` is tested against for equality, membership or a LIKE match."""
    parent = column.parent
    if isinstance(parent, exp.Case) and parent.this is column:
        return [branch.this for branch in parent.args["ifs"]]
    comparisons = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Like)
    return _get_siblings(column) if isinstance(parent, comparisons) else []


def _is_list(node: exp.Expr, list_names: Collection[str]) -> bool:
    follows_in = isinstance(node.parent, exp.In) and node.arg_key != "this"
    return isinstance(node, exp.Column) and follows_in and node.name in list_names


def _expand_list(column: exp.Column, values: Sequence[str]) -> TextEdit:
    assert column.parent is not None
    tested = column.parent.this
    if isinstance(tested, exp.Column) and tested.name in CASE_INSENSITIVE_COLUMNS:
        values = [value.lower() for value in values]
    sql = ", ".join(map(quote_string, values))
    is_enclosed = column.arg_key == "expressions"
    return _replace_token(column.this, sql if is_enclosed else f"({sql})")


def _is_sign_test(column: exp.Column) -> bool:
    """Whether `column` is negated, meets a negative number, or is ordered against zero."""
    parent = column.parent
    if isinstance(parent, exp.Neg | exp.Sign):
        return True
    if not isinstance(parent, exp.Predicate | exp.Mul | exp.Div):
        return False
    numbers = [operand.to_py() for operand in _get_siblings(column) if operand.is_number]
    is_ordering = isinstance(parent, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between)
    return any(number < 0 or (is_ordering and number == 0) for number in numbers)


def _get_siblings(column: exp.Column) -> list[exp.Expr]:
    operands = column.parent.iter_expressions() if column.parent else ()
    return [operand for operand in operands if operand is not column]


def _replace_token(node: exp.Expr, replacement: str) -> TextEdit:
    return TextEdit(node.meta["start"], node.meta["end"] + 1, replacement)
