"""What the README, the docs and the example configs show must work as shown."""

import re
import shlex
import shutil
import textwrap
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from typer.main import get_command

from amlscore.cli.app import app
from amlscore.config.schema import Config
from amlscore.config.yaml_loader import parse_yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "sample_data/README.md"]
CONFIGS = sorted(ROOT.glob("configs/*.yaml"))
COMMAND_NAMES = "|".join(get_command(app).commands)
COMMAND = rf"\bamlscore ({COMMAND_NAMES})\b([^`#|>&;\n]*)"
BENCHMARK = r"python -m (tests\.benchmarks\.[\w.]+)(.*)"
SHELL_LANGUAGES = "sh|bash|console"
OUTPUT_LANGUAGES = "text|json|csv|"  # and blocks without a language
# Every other line of a shell block must be an amlscore command or a benchmark.
SKIPPED_COMMANDS = r"(uv run )?pytest|(uv )?pip install .*|\.ci/run"
MAX_ROW_COUNT = 2_000  # of `synth`
# Measured on the sample data: 0.50 with the accounts table, and 0.35 to 0.37 without it.
MIN_AVERAGE_PRECISION = {"full.yaml": 0.4}
DEFAULT_MIN_AVERAGE_PRECISION = 0.3


def find_blocks(page, languages):
    """The fenced blocks of `page` whose language matches the pattern `languages`."""
    matches = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.M | re.S)
    return [
        textwrap.dedent(block).replace("\\\n", " ")
        for language, block in matches
        if re.fullmatch(languages, language)
    ]


def find_commands(page):
    """The arguments of the commands in any block, then of the complete ones in inline code."""
    commands = re.findall(
        COMMAND, "".join(find_blocks(page, f"{SHELL_LANGUAGES}|{OUTPUT_LANGUAGES}"))
    )
    for name, arguments in re.findall(f"`{COMMAND}`", page.read_text()):
        is_synopsis = re.search(r"\b[A-Z]+\b|\[|\.\.\.", arguments)
        if re.search(" -c | --out ", arguments) and not is_synopsis:
            commands.append((name, arguments))
    return [[name, *shlex.split(arguments)] for name, arguments in commands]


def get_relative_path(path):
    return str(path.relative_to(ROOT))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("configs", "sample_data"):
        results = shutil.ignore_patterns("alerts", "*.amlscore")
        shutil.copytree(ROOT / name, tmp_path / name, ignore=results)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_yaml_blocks_are_valid_configs(page):
    for block in find_blocks(page, "yaml"):
        document = parse_yaml(block.encode())
        assert not document.duplicate_keys
        data = {"transactions": "transactions.parquet"} | document.value.get("data", {})
        Config.from_dict(document.value | {"data": data})


@pytest.mark.parametrize("page", PAGES + CONFIGS, ids=get_relative_path)
def test_every_flag_shown_exists(cli, page):
    for command, arguments in re.findall(COMMAND, page.read_text().replace("\\\n", " ")):
        flags = r"(?<![\w-])--?[a-z][\w-]*"
        known = re.findall(flags, cli(command, "--help").stdout)
        assert set(re.findall(flags, arguments)) <= set(known), command + arguments


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_no_example_is_skipped_unintentionally(page):
    checked_blocks = find_blocks(page, f"yaml|python|{SHELL_LANGUAGES}|{OUTPUT_LANGUAGES}")
    assert 2 * len(checked_blocks) == page.read_text().count("```"), "a block of unknown language"
    for line in "".join(find_blocks(page, SHELL_LANGUAGES)).splitlines():
        for command in filter(None, map(str.strip, line.partition("#")[0].split("&&"))):
            assert re.fullmatch(f"(uv run )?{COMMAND}|{BENCHMARK}|{SKIPPED_COMMANDS}", command)
    for block in find_blocks(page, OUTPUT_LANGUAGES):
        assert not re.search(r"^(import|from \S+ import) ", block, re.M), "mark this as python"
        for name in re.findall(r"^amlscore ([a-z]+) +-", block, re.M):
            assert re.fullmatch(COMMAND_NAMES, name)


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_benchmarks_and_their_flags_exist(page):
    """Benchmarks take minutes and need outside data, so they are not run."""
    for module, arguments in re.findall(BENCHMARK, "".join(find_blocks(page, SHELL_LANGUAGES))):
        source = Path(find_spec(module).origin).read_text()
        for flag in re.findall(r"--[a-z][\w-]*", arguments):
            assert f'"{flag}"' in source, f"{module} {flag}"


def create_reader_files(trained, names):
    """Create those of `names` that a page assumes the reader to have: configs and models."""
    for path in map(Path, names):
        if path.suffix == ".amlscore" and not path.exists():
            shutil.copy(trained.model, path)
        if path.suffix == ".yaml" and not path.exists():
            config = yaml.safe_load(trained.config.read_text())
            config["model"]["path"] = "model.amlscore"
            config["alerts"] = {"rules": {"large": "amount > 10000"}}
            path.write_text(yaml.safe_dump(config))
            create_reader_files(trained, ["model.amlscore"])


def resolve_placeholders(cli, trained, arguments):
    """Replace what stands for the reader's own paths and ids, and shrink `--rows`."""
    arguments = [Path(word).name if word.startswith("/") else word for word in arguments]
    create_reader_files(trained, [word for flag, word in pairwise(arguments) if flag != "--out"])
    if "--rows" in arguments:
        index = arguments.index("--rows") + 1
        arguments[index] = min(int(arguments[index]), MAX_ROW_COUNT)
    if "ID" in arguments:
        cli("score", "-c", arguments[arguments.index("-c") + 1])
        alerts = pl.read_parquet("alerts/run-*/alerts.parquet")
        arguments[arguments.index("ID")] = alerts["alert_id"][0]
    return arguments


@pytest.mark.parametrize("page", list(filter(find_commands, PAGES)), ids=get_relative_path)
def test_commands_run_in_the_order_shown(cli, trained, checkout, page):
    for arguments in find_commands(page):
        result = cli(*resolve_placeholders(cli, trained, arguments))
        assert result.exit_code == 0, f"{arguments}\n{result.stderr}"


def make_example_variables():
    """The arrays that the Python examples assume the reader to have."""
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(3_000, 5)).astype(np.float32)
    matrix[:, 3] = generator.integers(4, size=len(matrix))
    labels = (matrix[:, 0] + generator.normal(size=len(matrix)) > 1).astype(np.int8)
    return {
        "X": matrix[:2_000],
        "y": labels[:2_000],
        "X_valid": matrix[2_000:],
        "y_valid": labels[2_000:],
        "sample": matrix[:500],
        "batches": np.split(matrix[:2_000], 4),
        "params": {"num_boost_round": 10},
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_blocks(page, "python")], ids=get_relative_path
)
def test_python_examples_run_in_the_order_shown(trained, checkout, page):
    variables = make_example_variables()
    for block in find_blocks(page, "python"):
        create_reader_files(trained, re.findall(r'"([\w.]+)"', block))
        exec(compile(block, get_relative_path(page), "exec"), variables)


def test_the_monotone_constraints_example_trains(cli, checkout):
    path = Path("configs/full.yaml")
    pattern = r"(monotone_constraints:) \[\].*?(\{.*?\}).*"
    content, replacement_count = re.subn(pattern, r"\1 \2", path.read_text())
    assert replacement_count == 1
    path.write_text(re.sub(r"(num_boost_round:) \d+", r"\1 5", content))
    result = cli("train", "-c", path)
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=get_relative_path)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("config", CONFIGS, ids=get_relative_path)
def test_example_configs_train_and_score(cli, checkout, config):
    trained = cli("train", "-c", get_relative_path(config), "--json").json
    by_amount = trained["amount_alone"]["average_precision"]
    assert trained["test"]["average_precision"] > 5 * by_amount
    minimum = MIN_AVERAGE_PRECISION.get(config.name, DEFAULT_MIN_AVERAGE_PRECISION)
    assert trained["test"]["average_precision"] > minimum
    scored = cli("score", "-c", get_relative_path(config), "--json").json
    assert scored["scored"] == trained["split"]["test"]["rows"]
    assert scored["alerts"] > 0


def test_the_sample_text_file_and_workbook_give_the_same_scores(cli, checkout):
    scores = []
    for name in ("small.csv", "small.xlsx"):
        config = checkout / f"{name}.yaml"
        config.write_text(
            f"data: {{transactions: sample_data/{name}, columns: {{label: is_laundering}}}}"
        )
        assert cli("train", "-c", config).exit_code == 0
        run_directory = cli("score", "-c", config, "--out", f"{name}.alerts", "--json").json[
            "folder"
        ]
        scores.append(
            pl.read_parquet(Path(run_directory, "scores.parquet"))["transaction_id", "score"]
        )
    assert_frame_equal(*scores, check_exact=True)
