import subprocess
import sys
from datetime import datetime

import polars as pl
import pytest

from amlscore.core.sql import SqlError, SqlEvaluationError, parse_expression

FRAME = pl.DataFrame(
    {
        "amount": [9999.99, 0.3, 12000.0, None],
        "merchant": [123456789012345678, 2, 3, 4],
        "type": ["cash", "wire", None, "it's"],
        "booking text": ["a b", "12", "x", None],
        "timestamp": [datetime(2025, 1, day, 3 * day) for day in (1, 2, 3, 4)],
    }
)
CONDITIONS = [
    "amount > 9999.99",
    "amount >= 1e3",
    "amount > .5",
    "amount BETWEEN 0.3 AND 9999.99",
    "amount NOT BETWEEN -5 AND 5",
    "amount IN (0.3, 5)",
    "amount * 1.1 > 11000",
    "amount / 3 > 3500",
    "amount % 1000 = 0",
    "-amount < -1",
    "ROUND(amount, 1) = amount",
    "FLOOR(amount) <> amount",
    "ABS(amount - 10000) < 1",
    "GREATEST(amount, merchant) > 5",
    "COALESCE(amount, 0) = 0",
    "merchant = 123456789012345678",
    "merchant // 2 = 1",
    "merchant::varchar LIKE '123%'",
    "type IN ('cash','wire')",
    "type NOT IN ('cash', 'it''s')",
    "type == 'cash' OR type != 'wire'",
    "type IS NULL",
    "NOT type IS NULL AND amount > 1",
    "type IS DISTINCT FROM 'cash'",
    "type <=> 'cash'",
    "type NOT LIKE 'c%'",
    "type ILIKE 'C%'",
    "type ~ '^c.*'",
    "type !~ 'c'",
    "type REGEXP 'ir'",
    "type || 'x' = 'cashx'",
    "type = ANY(['cash'])",
    "UPPER(LEFT(type, 2)) = 'CA'",
    "SUBSTRING(type FROM 1 FOR 2) = 'ca'",
    "STARTS_WITH(type, 'w')",
    "POSITION('a' IN type) > 0",
    "SPLIT_PART(\"booking text\", ' ', 2) = 'b'",
    'TRY_CAST("booking text" AS INT) > 5',
    "CASE type WHEN 'cash' THEN amount > 1 ELSE amount < 1 END",
    "IF(amount > 1, true, false)",
    "(amount > 1) XOR (merchant > 3)",
    "EXTRACT(hour FROM timestamp) = 3",
    "DATE_PART('dow', timestamp) IN (0, 6)",
    "STRFTIME(timestamp, '%H') = '06'",
    "timestamp > '2025-01-02'",
    "timestamp - INTERVAL '2 days' > DATE '2025-01-01'",
    "timestamp::date = '2025-01-01'",
    "amount > 1 -- a comment",
]


@pytest.mark.parametrize("text", CONDITIONS)
def test_condition_selects_the_rows_of_a_polars_query(text):
    expression = parse_expression(text)
    expression.check_condition(FRAME.schema)
    expected = FRAME.sql(f"SELECT * FROM self WHERE {text}")
    assert 0 < expected.height < FRAME.height
    assert FRAME.filter(expression.evaluate(FRAME[expression.column_names])).equals(expected)


@pytest.mark.parametrize(
    "text",
    [
        "amount > 10_000",
        "amount > 1M",
        "amount > 10k",
        "amount > 10 000",
        "amount > 10,000",
        "amount > 1 AS large",
        "amount > 1; amount > 2",
        "amount > 1) AS a, (amount > 2",
        "amount > 1 type = 'cash'",
        "type = 'cash' 'wire'",
        "type IN ('cash' 'wire')",
        "type = 'cash",
        "amount >",
        "-- only a comment",
        "amount = NULL",
        "amount > :limit",
        "amount > AVG(amount * 1.5)",
        "amount > TOTAL(amount)",
        "amount > QUANTILE_CONT(amount, 0.5)",
        "COUNT(*) > 1",
        "amount > LAG(amount) OVER (ORDER BY merchant)",
        "amount IN (SELECT amount FROM read_csv('other.csv'))",
        "amount > RANDOM()",
    ],
)
def test_invalid_expression_is_rejected_by_the_parser(text):
    with pytest.raises(SqlError):
        parse_expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amuont > 5", "Did you mean amount"),
        ('type = "cash"', "single quotes"),
        ("amount + 1", "expected a condition"),
        ("type > 5", "compare"),
        ("NO_SUCH_FUNCTION(amount)", "no_such_function"),
    ],
)
def test_condition_is_checked_against_the_schema(text, message):
    with pytest.raises(SqlError, match=message):
        parse_expression(text).check_condition(FRAME.schema)


def test_evaluation_error_has_the_row_index_and_no_value():
    frame = pl.DataFrame({"sender": ["1", "2", "3", "Secret", "5", "Secret"]})
    with pytest.raises(SqlEvaluationError, match="sender") as error:
        parse_expression("CAST(sender AS INT) > 5").evaluate(frame)
    assert error.value.row_index == 3
    assert "Secret" not in str(error.value)


def test_constant_has_one_value_for_each_row():
    assert parse_expression("'USD'").evaluate(FRAME).to_list() == ["USD"] * FRAME.height


def test_importing_the_module_does_not_import_sqlglot():
    code = "import sys, amlscore.core.sql; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
