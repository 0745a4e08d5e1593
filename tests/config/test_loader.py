import hashlib
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from amlscore.config.loader import load_config
from amlscore.config.schema import Config
from amlscore.config.validation_errors import list_setting_keys, normalize_key
from amlscore.config.yaml_loader import MAX_BYTES, parse_yaml
from amlscore.core.errors import ConfigError

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
MINIMAL = "data:\n  transactions: t.parquet\n"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        path = tmp_path / "config.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path)

    return load_text


@pytest.fixture
def get_error_message(load_text):
    def get_error_message(text):
        with pytest.raises(ConfigError) as error_info:
            load_text(text)
        assert "config.yaml" in str(error_info.value)
        return str(error_info.value)

    return get_error_message


def test_paths_are_relative_to_config_directory(load_text, tmp_path):
    config = load_text(MINIMAL)
    assert config.data.transactions == (tmp_path / "t.parquet",)
    assert config.model.path == tmp_path / "model.amlscore"
    assert config.output.dir == tmp_path / "alerts"
    assert config.sha256 == hashlib.sha256(MINIMAL.encode()).hexdigest()


def test_from_dict_equals_loading_a_file(load_text, tmp_path):
    from_dict = Config.from_dict({"data": {"transactions": "t.parquet"}}, tmp_path)
    assert from_dict.model_dump() == load_text(MINIMAL).model_dump()


def test_all_errors_are_reported_with_line_and_key(get_error_message):
    message = get_error_message(
        MINIMAL
        + "  colums: {}\n"
        + "features:\n  follow_up: 7\n"
        + "  reporting_thresholds:\n    - amount: 10,000\n"
        + "model:\n  params:\n    num_leafs: 3\n"
        + "output:\n  dir: a\n  dir: b\n"
        + "follow_up: 1d\n"
    )
    assert message.splitlines()[1:] == [
        "  line 3: data.colums: unknown key. Did you mean columns?",
        "  line 5: features.follow_up: expected a number and a unit (s, min, h, d or w),"
        " such as 7d (got '7')",
        "  line 7: features.reporting_thresholds[1].amount: must be a number,"
        " such as 0.5 or 10000 (got '10,000')",
        "  line 10: model.params.num_leafs: unknown key. Did you mean num_leaves?",
        "  line 13: output.dir: already given on line 12",
        "  line 14: follow_up: unknown key. Did you mean features.follow_up?"
        " (A dot is a level of indentation.)",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "data.transactions: is required"),
        ("data:\n  transactions:\n", "data.transactions: is required"),
        ("a,b\n1,2\n", "is not a config"),
        ("data:\n\ttransactions: t\n", "line 2: not valid YAML"),
        ("data:\n\ttransactions: t\n", "not tabs"),
        ("data:\n  transactions: *.parquet\n", "in quotes"),
        ('data:\n  transactions: "C:\\data"\n', "single quotes"),
        ('data:\n  transactions: "t\n\nsplit: {}\n', "line 2"),
        ("data:\n  transactions:t.parquet\n", "a space after each colon"),
        (MINIMAL + "---\n" + MINIMAL, "single document"),
        (MINIMAL + "  identifiers:\xa0ip\n  columns: {}\n", "no-break spaces"),
        (MINIMAL + "Split: {}\n", "Did you mean split?"),
        (MINIMAL + "split.test: 0\n", "Did you mean split.test?"),
        (MINIMAL + "split: {zzz: }\n", "The keys here are valid, test, seed."),
        (MINIMAL + "split: {valid: 20}\n", "fraction below 1"),
        (MINIMAL + "split: {valid: 20240102}\n", "fraction below 1"),
        (MINIMAL + "split: {valid: nan}\n", "fraction below 1"),
        (MINIMAL + "split: {valid: 0}\n", "valid cannot be 0"),
        (MINIMAL + "split: {valid: 0.5, test: 0.5}\n", "less than 1"),
        (MINIMAL + "split: {valid: 2025-02-01, test: 2025-01-01}\n", "before test"),
        (MINIMAL + "model: {params: {learning_rate: inf}}\n", "finite"),
        (MINIMAL + "labels: {cases: {path: c, statuses: {open: A, cleared: a}}}", "only one"),
        (MINIMAL + "model: !!python/object/apply:os.getcwd []\n", "tags are not supported"),
        (MINIMAL.encode() + "# Müller".encode("latin1"), "UTF-8"),
    ],
)
def test_invalid_config_gets_specific_message(get_error_message, text, expected):
    assert expected in get_error_message(text)


ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("#" * (MAX_BYTES + 1), "at most 256 KiB", id="size"),
        pytest.param("data: " + "[" * 100_000, "at most 16 deep", id="nesting"),
        pytest.param("data: &a {columns: *a}", "at most 16 deep", id="recursive alias"),
        pytest.param("data: &a {<<: *a}", "at most 16 deep", id="recursive merge"),
        pytest.param(ALIAS_BOMB, "at most 50,000 values", id="aliases"),
        pytest.param(MINIMAL + "".join(f"k{n}: 1\n" for n in range(99)), "59 more", id="errors"),
    ],
)
def test_oversized_config_is_rejected(get_error_message, text, expected):
    assert expected in get_error_message(text)


def test_scalars_are_not_implicitly_typed(load_text):
    config = load_text(
        MINIMAL + "  extra_features: [NO, 0012, 22:00, 1e-3, 'null']\n"
        "model: {params: {lambda_l1: 1e-3, enable_bundle: no}}\n"
        "split: {valid: 2025-03-01, test: 10%}\n"
    )
    assert config.data.extra_features == ("NO", "0012", "22:00", "1e-3", "null")
    assert (config.model.params.lambda_l1, config.model.params.enable_bundle) == (0.001, False)
    assert (config.split.valid, config.split.test) == (datetime(2025, 3, 1), 0.1)


def test_null_selects_default_unless_null_is_valid(load_text):
    config = load_text(MINIMAL + "  columns:\n    currency:\nmodel:\nfeatures:\n  follow_up:\n")
    assert config.data.columns.currency == ()
    assert config.features.follow_up == timedelta(0)
    assert config.model == load_text(MINIMAL).model


def test_anchors_and_merges_are_expanded(load_text):
    config = load_text(
        MINIMAL + "features:\n  reporting_thresholds:\n"
        "    - &cash {amount: 10000, types: [cash], currency: USD}\n"
        "    - {<<: *cash, currency: EUR}\n"
    )
    dollars, euros = config.features.reporting_thresholds
    assert euros == dollars.model_copy(update={"currency": "EUR"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_ends_are_accepted(load_text, encoding):
    text = MINIMAL + "  extra_features: [größe]\n"
    assert load_text(text.replace("\n", "\r\n").encode(encoding)).data == load_text(text).data


def test_missing_config_error_names_the_file(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")


def test_the_full_config_names_every_key():
    lines = parse_yaml((CONFIG_DIRECTORY / "full.yaml").read_bytes()).lines
    names = {normalize_key(key, Config) for key in lines}
    assert set(list_setting_keys(Config)) - names == set()


def test_the_full_config_shows_the_defaults():
    examples = {
        "data": {
            "transactions": True,
            "columns": {"label"},
            "accounts": True,
            "rates": True,
            "lists": True,
        },
        "features": {"reporting_thresholds"},
        "labels": {"cases"},
        "alerts": {"rules", "scenarios", "thresholds"},
    }
    full = load_config(CONFIG_DIRECTORY / "full.yaml")
    defaults = Config.from_dict(
        {"data": {"transactions": "t"}, "labels": {"cases": "c"}}, CONFIG_DIRECTORY
    )
    assert full.model_dump(exclude=examples) == defaults.model_dump(exclude=examples)
    assert (
        full.labels.cases.statuses.get_status_mapping()
        == defaults.labels.cases.statuses.get_status_mapping()
    )
