import pytest

from amlscore.cli.commands.init import run_init
from amlscore.config.loader import load_config
from amlscore.core.errors import ConfigError
from tests.ingest import layout_writers
from tests.ingest.helpers import make_csv, make_frame

FIELDS = ("timestamp", "sender", "receiver", "amount", "label")


def write_draft(cli, file):
    config = file.with_name("config.yaml")
    questions = cli("init", file, "--out", config, "--json").json["questions"]
    return config, list(questions)


@pytest.mark.parametrize(
    "name", ["amlworld", "saml-d", "paysim", "amlsim", "ulb-cards", "tide", "amlgentex"]
)
def test_draft_matches_shipped_layout(cli, tmp_path, request, name):
    config, questions = write_draft(cli, layout_writers.write_layout(name, tmp_path))
    assert questions == []
    drafted = load_config(config).data
    shipped = load_config(request.config.rootpath / f"configs/layouts/{name}.yaml").data
    for field in FIELDS:
        assert getattr(drafted.columns, field) == getattr(shipped.columns, field)
    assert drafted.format.time_unit == shipped.format.time_unit
    assert cli("check", "-c", config, "--json").json["rows"] == layout_writers.ROW_COUNT


def test_ledger_draft_lists_direction_values(cli, tmp_path):
    config, questions = write_draft(cli, layout_writers.write_berka(tmp_path))
    data = load_config(config).data
    assert (data.columns.account, data.columns.direction) == (("account_id",), ("type",))
    assert (data.values.debit, data.format.date_order) == (("VYBER", "VYDAJ"), "ymd")
    assert questions == ["data.columns.label"]
    assert cli("check", "-c", config, "--json").json["rows"] == layout_writers.ROW_COUNT


def test_ambiguous_options_are_left_unresolved(cli, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text(make_csv(timestamp=["01/02/2024"], amount=["1,234"], label=["maybe"]))
    config, questions = write_draft(cli, file)
    assert questions == [
        "data.format.date_order",
        "data.format.decimal_mark",
        "data.values.positive",
    ]
    assert config.read_text().count("TO SETTLE") == 3
    assert cli("check", "-c", config).exit_code == 3
    answers = {"date_order": "dmy", "decimal_mark": "'.'", "positive": "maybe"}
    for key, answer in answers.items():
        config.write_text(config.read_text().replace(f"# {key}:", f"{key}: {answer}"))
    assert cli("check", "-c", config, "--json").json["labels"]["positive"] == 1


def test_headerless_file_exits_with_3(cli, tmp_path):
    make_frame().write_csv(file := tmp_path / "a.csv", include_header=False)
    result = cli("init", file)
    assert (result.exit_code, result.stdout) == (3, "")
    assert "no header" in result.stderr


def test_draft_keeps_special_characters_and_encoding(cli, tmp_path):
    file = tmp_path / "Umsätze [1], #2: neu.csv"
    frame = make_frame(amount=["1,5"]).rename({"receiver": "Empfänger"})
    file.write_bytes(frame.write_csv(separator=";").encode("cp1252"))
    run_init(file, out=(config := tmp_path / "config.yaml"), encoding="windows-1252")
    kept = cli("check", "-c", config, "--json").json["reconciliation"]["kept"]
    assert kept == {"count": 1, "amounts": {"": "1.5"}}


def test_unknown_encoding_raises_config_error(tmp_path):
    with pytest.raises(ConfigError, match="not a known encoding"):
        run_init(tmp_path / "a.csv", encoding="klingon")


def test_draft_is_printed_and_never_overwrites_a_file(cli, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text(make_csv())
    assert f"transactions: {file}" in cli("init", file).stdout
    assert cli("init", file, "--out", file).exit_code == 2
    assert file.read_text() == make_csv()


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Date,Time,Paid out,Paid in", ["20250113,93000,5.50,", "20250114,120000,,7.25"]),
        (
            "Date,Uhrzeit,Debit Amount,Credit (EUR)",
            ["2025-01-13,0930,5.50,0", "2025-01-14,1200,0,7.25"],
        ),
        ("Timestamp,Amount", ["2025-01-13 09:30,5.50 DR", "2025-01-14 12:00,7.25 CR"]),
        ("Timestamp,Amount,D/C", ["2025-01-13 09:30,-5.50,D", "2025-01-14 12:00,7.25,C"]),
        (
            "Timestamp,Amount,Memo",
            ['2025-01-13 09:30,-5.50,"a \\"b\\" c"', "2025-01-14 12:00,7.25,"],
        ),
    ],
)
def test_statement_draft_keeps_times_and_amounts(cli, tmp_path, header, rows):
    file = tmp_path / "a.csv"
    file.write_text("".join([f"Account,{header}\n", *(f"A,{row}\n" for row in rows)]))
    config, questions = write_draft(cli, file)
    assert questions == ["data.columns.label"]
    summary = cli("check", "-c", config, "--json").json
    assert summary["period"]["start"] == "2025-01-13T09:30:00"
    assert summary["reconciliation"]["kept"]["amounts"] == {"": "12.75"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"amount": None, "amount_minor": [550]}, "data.columns.amount"),
        ({"receiver": None, "other_side": ["B"]}, "data.columns.receiver"),
        ({"sender": None, "receiver": None, "von": ["AC001"]}, "data.columns.sender"),
        ({"timestamp": ["2025-01-13"], "a": ["9:30"], "b": ["9:31"]}, "data.columns.timestamp"),
        ({"timestamp": ["2099-01-13 09:30"]}, "data.columns.timestamp"),
        ({"timestamp": ["2025-01-13 09:30 CET"]}, "data.format.time_zone"),
        ({"timestamp": ["week 3 of 2025"]}, "data.format.timestamp_format"),
        ({"amount": ["5", "5 apples"]}, "data"),
    ],
)
def test_draft_asks_instead_of_dropping_a_column(cli, tmp_path, columns, expected):
    file = tmp_path / "a.csv"
    file.write_text(make_csv(**columns))
    config, questions = write_draft(cli, file)
    assert expected in questions
    assert config.read_text().count("TO SETTLE") == len(questions)
