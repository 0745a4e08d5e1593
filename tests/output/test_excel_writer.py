from datetime import datetime

import openpyxl
import polars as pl
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from amlscore.output import excel_writer
from amlscore.output.excel_writer import Sheet, write_workbook


def round_trip_workbook(directory, **tables):
    write_workbook(directory / "book.xlsx", {name: Sheet(frame) for name, frame in tables.items()})
    return openpyxl.load_workbook(directory / "book.xlsx")


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5))
@example(["=1+1", " 0012 ", "_x0041_x0042_", "]]>&amp;<r></r>", "a\r\nb\x00\uffff", "{}$1"])
def test_text_round_trips_unchanged(tmp_path_factory, texts):
    sheet = round_trip_workbook(
        tmp_path_factory.mktemp("book"), Text=pl.DataFrame({"text": texts})
    )["Text"]
    assert [(unescape(cell.value), cell.data_type) for cell in sheet["A"][1:]] == [
        (text, "s") for text in texts
    ]


def test_numbers_timestamps_booleans_and_nulls_round_trip(tmp_path):
    noon = datetime(2025, 3, 31, 12, 0, 1)
    frame = pl.DataFrame(
        {
            "amount": [None, 1e-7, 1e21],
            "at": [noon, None, noon],
            "flag": [True, False, None],
            "ancient": [datetime(1800, 1, 1), None, None],
        }
    )
    assert list(round_trip_workbook(tmp_path, Mixed=frame)["Mixed"].values)[1:] == [
        (None, noon, "yes", "1800-01-01 00:00:00.000000"),
        (1e-7, None, None, None),
        (1e21, noon, None, None),
    ]


def test_rows_beyond_the_sheet_limit_continue_on_the_next_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(excel_writer, "MAX_SHEET_ROWS", 2)
    frame = pl.DataFrame({"n": range(5)})
    book = round_trip_workbook(tmp_path, Empty=frame.clear(), Long=frame)
    assert book.sheetnames == ["Empty", "Long", "Long 2", "Long 3"]
    assert [cell.value for sheet in book for cell in sheet["A"][1:]] == [0, 1, 2, 3, 4]


def test_text_beyond_the_cell_limit_is_marked_as_truncated(tmp_path):
    cell = round_trip_workbook(tmp_path, Long=pl.DataFrame({"text": ["x" * 40_000]}))["Long"]["A2"]
    assert len(cell.value) <= 32_767 and "CSV" in cell.value


def test_input_column_has_a_drop_down_and_linked_cells_open_their_files(tmp_path):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "status": pl.Series([None] * 3, dtype=pl.String)})
    links = {"id": pl.Series(["cases/a.html", None, "cases/c.html"])}
    write_workbook(
        tmp_path / "book.xlsx", {"Cases": Sheet(frame, {"status": ["yes", "no"]}, links)}
    )
    sheet = openpyxl.load_workbook(tmp_path / "book.xlsx")["Cases"]
    assert list(sheet.values)[1:] == [("a", None), ("b", None), ("c", None)]
    targets = [cell.hyperlink and cell.hyperlink.target for cell in sheet["A"][1:]]
    assert targets == [r"cases\a.html", None, r"cases\c.html"]
    (validation,) = sheet.data_validations.dataValidation
    assert (str(validation.sqref), validation.formula1) == ("B2:B4", '"yes,no"')
    assert not sheet.column_dimensions["B"].hidden
