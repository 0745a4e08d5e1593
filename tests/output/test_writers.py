import csv

import polars as pl
import pytest

from amlscore.output.writers import write_csv


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("x;=1+1", "x;'=1+1"),
        ("x; +1;@A", "x;' +1;'@A"),
        ('x;"=1+1', "x;'\"=1+1"),
        ("x\t=1\n-2", "x\t'=1\n'-2"),
        ("\uff1d1+1", "'\uff1d1+1"),
        ("x;\uff201", "x;'\uff201"),
        ("a; b-c = d", "a; b-c = d"),
    ],
)
def test_formulas_are_escaped_at_every_possible_cell_start(tmp_path, value, expected):
    write_csv(tmp_path / "table.csv", pl.DataFrame({"text": [value], "amount": [-1.5]}))
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == [expected, "-1.5"]
