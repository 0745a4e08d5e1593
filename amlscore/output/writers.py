"""Write the tables of a run as Parquet, CSV and Excel files."""

from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.alerts.alert_tables import AlertTables
from amlscore.alerts.dispositions import CLEARED, CONFIRMED, OPEN
from amlscore.alerts.findings import Findings
from amlscore.ingest.transactions import Transactions
from amlscore.output.excel_writer import Sheet, write_workbook
from amlscore.runtime.segmented_table import SegmentedTable
from amlscore.runtime.workspace import Workspace

_SHEET_TITLES = {
    "cases": "Cases",
    "alerts": "Alerts",
    "alert_transactions": "Transactions",
    "case_transactions": "Case transactions",
    "case_parties": "Case parties",
    "held_back": "Held back",
    "held_back_transactions": "Held back transactions",
    "review_sample": "Review sample",
}
_BATCH_SIZE = 1 << 20
# A spreadsheet parses these as the start of a formula, also after blanks or quotes and in their
# full-width forms. If it splits at semicolons or tabs, a cell can also start inside a value.
_FORMULA_CHARACTER = r"[=+\-@\uFF1D\uFF0B\uFF0D\uFF20]"
_LEADING_FORMULA = rf'^([\s"]*{_FORMULA_CHARACTER}|[\t\r])'
_INNER_FORMULA = rf'([;\t\r\n])((?:[^\S\t\r\n]|")*{_FORMULA_CHARACTER})'


def write_scores(
    directory: Path, transactions: Transactions, findings: Findings, workspace: Workspace
) -> None:
    """Write scores.parquet to `directory`, with a row for each of `findings.rows`.

    `workspace` holds the batches, on disk if they exceed its memory budget.
    """
    segments = []
    for start in range(0, len(findings.rows), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        rows = findings.rows[batch]
        scores = pl.lit(None, pl.Float64) if findings.scores is None else findings.scores[batch]
        frame = transactions.table.take(rows, ["transaction_id", "timestamp"]).with_columns(
            score=scores,
            above_threshold=np.isin(rows, findings.model_rows),
            is_correction=np.isin(rows, findings.corrected_rows),
        )
        segments.append(workspace.store_frame(frame))
    SegmentedTable(segments).scan().select(
        "transaction_id",
        "score",
        pl.when("timestamp" in transactions.fields).then("timestamp"),
        "above_threshold",
        "is_correction",
    ).sink_parquet(directory / "scores.parquet", compression="lz4")


def write_alerts(directory: Path, tables: AlertTables, run_rows: list[tuple[str, str]]) -> None:
    """Write each of `tables` as Parquet, as CSV and as a sheet of alerts.xlsx.

    `run_rows` are the (item, value) pairs of the workbook's last sheet.
    """
    sheets = {}
    for name, frame in tables.to_dict().items():
        frame.write_parquet(directory / f"{name}.parquet")
        write_csv(directory / f"{name}.csv", frame)
        sheets[name] = Sheet(frame)
    pages = tables.cases.select("case_id", "page")
    sheets["cases"] = _build_review_sheet(tables.cases.drop("page"), "case_id", pages)
    sheets["alerts"] = _build_review_sheet(tables.alerts, "alert_id", pages)
    sheets["review_sample"] = _build_review_sheet(tables.review_sample, "transaction_id", pages)
    titled = {title: sheets[name] for name, title in _SHEET_TITLES.items()}
    titled["Run"] = Sheet(pl.DataFrame(run_rows, ["item", "value"], orient="row"))
    write_workbook(directory / "alerts.xlsx", titled)


def _build_review_sheet(frame: pl.DataFrame, id_column: str, pages: pl.DataFrame) -> Sheet:
    """Add the investigator's columns after the id, and link `case_id` to the case's page."""
    inputs = {"status": (CONFIRMED, CLEARED, OPEN), "comment": ()}
    leading = [name for name in ("rank", id_column) if name in frame.columns]
    blanks = [pl.lit(None, pl.String).alias(name) for name in inputs]
    links = {}
    if "case_id" in frame.columns:
        linked = frame.select("case_id").join(pages, "case_id", "left", maintain_order="left")
        links["case_id"] = linked["page"]
    return Sheet(frame.select(*leading, *blanks, pl.exclude(leading)), inputs, links)


def write_csv(file: Path | BytesIO, frame: pl.DataFrame) -> None:
    """Write `frame` for a spreadsheet: with a byte order mark, and formulas escaped as text."""
    texts = pl.col(pl.String).str.replace_all(_INNER_FORMULA, "$1'$2")
    frame.with_columns(texts.str.replace(_LEADING_FORMULA, "'$1")).write_csv(
        file, include_bom=True, datetime_format="%Y-%m-%d %H:%M:%S%.f", float_scientific=False
    )
