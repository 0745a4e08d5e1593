"""Cases through the commands: daily runs, their files, `explain` and dispositions."""

import json
import shutil

import openpyxl
import polars as pl
import pytest

from amlscore.alerts.parties import PartyDirectory
from amlscore.config.loader import load_config
from amlscore.labels.case_files import read_case_lines
from tests.end_to_end.helpers import get_june_date, list_runs, read_all_runs, read_table
from tests.reference.sentences import SentenceChecker
from tests.reports.html_helpers import read_report_text

RUN_END_DAYS = (5, 12, 19)


@pytest.fixture(scope="module")
def scored(tmp_path_factory, trained, cli):
    """The config of three consecutive runs. Tests that change their output work on a copy."""
    config = trained.write_config(tmp_path_factory.mktemp("cases"), alerts={"case_pages": 5})
    for day in RUN_END_DAYS:
        assert cli("score", "-c", config, "--as-of", get_june_date(day), "--json").json["cases"]
    return config


def test_each_flagged_transaction_is_in_exactly_one_case(scored):
    output = scored.with_name("alerts")
    flagged = read_all_runs(output, "case_transactions").filter(relation="flagged")
    expected = read_all_runs(output).filter("above_threshold")
    assert sorted(flagged["transaction_id"]) == sorted(expected["transaction_id"])
    alerts = read_all_runs(output, "alerts")
    assert alerts.join(
        flagged,
        left_on=["case_id", "top_transaction_id"],
        right_on=["case_id", "transaction_id"],
        how="anti",
    ).is_empty()
    cases = read_all_runs(output, "cases")
    assert cases["is_new"].equals(cases["case_id"].is_first_distinct(), check_names=False)
    assert cases["case_id"].n_unique() < alerts.height


def test_every_published_reason_is_true(scored, synthetic):
    transactions = synthetic.cast(
        dict.fromkeys(("transaction_id", "sender", "receiver", "currency", "type"), pl.String)
    )
    transactions = PartyDirectory().add_parties(transactions.sort("timestamp"))
    for directory, day in zip(list_runs(scored.with_name("alerts")), RUN_END_DAYS, strict=True):
        delivered = transactions.filter(
            pl.col("timestamp").dt.date() <= get_june_date(day)
        ).to_dicts()
        listed = pl.read_parquet(directory / "alert_transactions.parquet")
        members = pl.read_parquet(directory / "case_transactions.parquet")
        for alert in pl.read_parquet(directory / "alerts.parquet").iter_rows(named=True):
            checker = SentenceChecker(delivered, f"account:{alert['subject']}")
            for reason in filter(None, (alert[f"reason_{number}"] for number in (1, 2, 3))):
                if reason.endswith(f"({alert['case_id']})"):
                    own = members.filter(case_id=alert["case_id"])
                    party_count = (
                        pl.concat([own["sender"], own["receiver"]]).drop_nulls().n_unique()
                    )
                    assert f" of {own.height} transactions with {party_count} named part" in reason
                else:
                    _, counted_ids = checker.check_sentence(reason)
                    listed_ids = set(listed.filter(alert_id=alert["alert_id"])["transaction_id"])
                    assert alert["more_related"] or counted_ids <= listed_ids


def test_workbook_and_report_link_to_private_pages(scored):
    directory = list_runs(scored.with_name("alerts"))[0]
    cases = pl.read_parquet(directory / "cases.parquet")
    assert cases["rank"].to_list() == list(range(1, cases.height + 1))
    pages = cases["page"].drop_nulls()
    assert len(pages) == min(cases.height, 5) == len(list((directory / "cases").iterdir()))
    sheet = openpyxl.load_workbook(directory / "alerts.xlsx").worksheets[0]
    assert [cell.value for cell in sheet[1][:4]] == ["rank", "case_id", "status", "comment"]
    report = (directory / "report.html").read_text()
    for page, cell in zip(pages, sheet["B"][1:], strict=False):
        assert cell.hyperlink.target.replace("\\", "/") == page and f'href="{page}"' in report
        assert cell.value in read_report_text(directory / page)
        assert (directory / page).stat().st_mode & 0o777 == 0o600


def test_explain_takes_a_case_a_subject_or_a_transaction(scored, cli, tmp_path):
    directory = list_runs(scored.with_name("alerts"))[-1]
    case = pl.read_parquet(directory / "cases.parquet").row(0, named=True)
    members = pl.read_parquet(directory / "case_transactions.parquet").filter(
        case_id=case["case_id"]
    )
    flagged_id = members.filter(relation="flagged")["transaction_id"][0]
    page = tmp_path / "page.html"
    for identifier in (case["case_id"].lower(), f"account:{case['primary_subject']}", flagged_id):
        explained = cli("explain", "-c", scored, identifier, "--page", page, "--json").json["case"]
        assert (explained["case_id"], explained["page"]) == (
            case["case_id"],
            str(directory / case["page"]),
        )
        assert explained["transaction_ids"] == members["transaction_id"].to_list()
        assert " ".join(explained["narrative"]) in read_report_text(page)


def test_explain_builds_a_page_for_a_subject_without_alerts(scored, cli, synthetic, tmp_path):
    parties = read_all_runs(scored.with_name("alerts"), "case_parties")["party"]
    account = next(name for name in synthetic["sender"].drop_nulls() if name not in parties)
    page = tmp_path / "page.html"
    answer = cli("explain", "-c", scored, f"account:{account}", "--page", page, "--json").json
    assert answer["case"] is answer["alert"] is None and account in answer["reasons"][0]
    text = read_report_text(page)
    assert "1 selected transaction" in text and "1 flagged" not in text.casefold()


def test_explain_does_not_overwrite_another_file(scored, cli):
    result = cli("explain", "-c", scored, "any", "--page", scored)
    assert result.exit_code == 2 and "not a case page" in result.stderr


def test_filled_in_workbook_closes_cases_and_gives_the_precision(scored, trained, cli, tmp_path):
    shutil.copytree(scored.with_name("alerts"), tmp_path / "alerts")
    workbook = openpyxl.load_workbook(list_runs(tmp_path / "alerts")[-1] / "alerts.xlsx")
    rows = list(workbook["Cases"].iter_rows(min_row=2))
    for index, row in enumerate(rows):
        row[2].value = "cleared" if index else "confirmed"
    workbook["Review sample"]["B2"] = "cleared"
    workbook.save(tmp_path / "reviewed.xlsx")
    config = trained.write_config(tmp_path, labels={"cases": "reviewed.xlsx"})
    settings = load_config(config)
    lines = read_case_lines(settings.labels.cases, settings.data)
    assert lines.height == len(rows) + 1
    assert lines["transaction_id"][-1] == workbook["Review sample"]["A2"].value
    summary = cli("score", "-c", config, "--json").json
    assert not set(read_table(summary, "cases")["case_id"]) & {row[1].value for row in rows}
    directory = list_runs(tmp_path / "alerts")[-1]
    reviews = json.loads((directory / "report.json").read_text())["reviews"]["cases"]
    assert (reviews["confirmed"], reviews["precision"]) == (1, 1 / len(rows))
    without_file = trained.write_config(tmp_path)
    assert (
        cli("explain", "-c", without_file, rows[0][1].value, "--json").json["case"]["status"]
        == "confirmed"
    )


def test_invalid_status_is_an_error_that_does_not_stop_scoring(scored, trained, cli, tmp_path):
    shutil.copytree(scored.with_name("alerts"), tmp_path / "alerts")
    (tmp_path / "reviewed.csv").write_text("case_id,status\nCASE-1,perhaps\n")
    config = trained.write_config(tmp_path, labels={"cases": "reviewed.csv"})
    result = cli("score", "-c", config, "--as-of", get_june_date(20), "--json", "--quiet")
    assert result.json["scored"] and "reviewed.csv, line 2" in result.stderr
