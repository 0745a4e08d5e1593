"""Builds small transaction tables. A test passes only the columns that it is about."""

import io
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import xlsxwriter

from amlscore.ingest.amount_totals import compute_totals

START = datetime(2025, 1, 13, 9, 30)
HEADER = "transaction_id,timestamp,sender,receiver,amount\n"


def make_frame(row_count=3, **columns):
    """Return rows that are an hour apart. A column passed as None is omitted."""
    row_count = next((len(values) for values in columns.values() if values is not None), row_count)
    defaults = {
        "transaction_id": [f"T{index}" for index in range(row_count)],
        "timestamp": [START + timedelta(hours=index) for index in range(row_count)],
        "sender": ["A"] * row_count,
        "receiver": ["B"] * row_count,
        "amount": [10.5] * row_count,
    }
    columns = defaults | columns
    return pl.DataFrame({name: values for name, values in columns.items() if values is not None})


def make_csv(row_count=3, **columns):
    return make_frame(row_count, **columns).write_csv(datetime_format="%Y-%m-%d %H:%M:%S")


def make_shuffled_frame(row_count, seed=0):
    """Return rows with integer ids over ten days, in random order, with many equal timestamps."""
    rng = np.random.default_rng(seed)
    return make_frame(
        transaction_id=rng.permutation(row_count),
        timestamp=[START + timedelta(hours=int(hour)) for hour in rng.integers(0, 240, row_count)],
        sender=[f"A{index}" for index in rng.integers(0, 9, row_count)],
        amount=rng.integers(1, 10**6, row_count) / 100,
    )


def make_workbook(**sheets):
    """Return the bytes of a workbook. Each of `sheets` is a list of rows."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return content.getvalue()


def to_sheet_rows(frame):
    return [frame.columns, *frame.rows()]


def to_parquet_bytes(frame):
    content = io.BytesIO()
    frame.write_parquet(content)
    return content.getvalue()


def is_reconciled(transactions):
    accounting = transactions.row_accounting
    excluded = accounting.rejected + accounting.duplicate + accounting.filtered
    excluded += accounting.outside
    return accounting.read == compute_totals(transactions.table.scan()) + excluded
