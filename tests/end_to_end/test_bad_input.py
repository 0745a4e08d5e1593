"""Bad input gets one clear message and its exit code, and leaves earlier outputs untouched."""

import shutil

import polars as pl
import pytest

LABEL = "is_laundering"


@pytest.fixture(scope="module")
def scored_directory(cli, trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("earlier")
    shutil.copy(trained.transactions, directory / "transactions.parquet")
    shutil.copy(trained.model, directory / "model.amlscore")
    config = directory / "config.yaml"
    config.write_text(f"data:\n  transactions: transactions.parquet\n  columns: {{label: {LABEL}}}")
    assert cli("score", "-c", config, "--as-of", "2025-06-15", "--json").json["scored"]
    return directory


@pytest.fixture
def directory(scored_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(scored_directory, tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def assert_fails(cli, directory):
    def read_contents():
        return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}

    def run_command(*arguments, exit_code=3):
        before = read_contents()
        result = cli(*arguments, "--quiet", debug=False)
        assert (result.exit_code, result.stdout) == (exit_code, ""), result.stderr
        assert result.stderr.count(" ERROR ") == 1
        assert "Traceback" not in result.stderr
        assert read_contents() == before
        return result.stderr

    return run_command


def create_rewriter(change):
    return lambda path: change(pl.read_parquet(path)).write_parquet(path)


def with_columns(**columns):
    return create_rewriter(lambda frame: frame.with_columns(**columns))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_one_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGED_FILES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": truncate_file,
    "of another kind": lambda path: path.write_bytes(bytes(range(256)) * 9),
}
INVALID_TABLES = {
    name: (corrupt_file, "transactions.parquet") for name, corrupt_file in DAMAGED_FILES.items()
} | {
    "no amount": (create_rewriter(lambda frame: frame.drop("amount")), "amount"),
    "no receiver": (create_rewriter(lambda frame: frame.drop("receiver")), "receiver"),
    "text for amounts": (with_columns(amount=pl.col("type")), "amount"),
    "lists for amounts": (with_columns(amount=pl.concat_list("amount")), "amount"),
    "text for times": (with_columns(timestamp=pl.col("type")), "time"),
}
INVALID_FOR_TRAINING = {
    "no rows": (create_rewriter(lambda frame: frame.clear()), "transactions.parquet"),
    "no label": (create_rewriter(lambda frame: frame.drop(LABEL)), LABEL),
    "text for labels": (with_columns(is_laundering=pl.col("type")), LABEL),
    "no positives": (with_columns(is_laundering=False), "both classes"),
    "no negatives": (with_columns(is_laundering=True), "both classes"),
    "blank labels": (with_columns(is_laundering=pl.lit(None, pl.Boolean)), "both classes"),
    "a leak": (with_columns(type=pl.col(LABEL).cast(pl.String)), "leaks the label"),
}


@pytest.mark.parametrize(
    ("command", "defect"),
    [
        *(("train", defect) for defect in INVALID_TABLES | INVALID_FOR_TRAINING),
        *(("score", defect) for defect in INVALID_TABLES),
    ],
)
def test_invalid_transactions_fail_cleanly(directory, assert_fails, command, defect):
    corrupt_file, expected = (INVALID_TABLES | INVALID_FOR_TRAINING)[defect]
    corrupt_file(directory / "transactions.parquet")
    message = assert_fails(command, "-c", "config.yaml")
    assert expected in message
    assert "A0000" not in message


@pytest.mark.parametrize("defect", [*DAMAGED_FILES, "one bit flipped"])
@pytest.mark.parametrize(
    "command",
    [
        "score -c config.yaml",
        "explain -c config.yaml T0000019000",
        "export --model model.amlscore --out model.txt",
    ],
)
def test_invalid_model_file_fails_cleanly(directory, assert_fails, command, defect):
    DAMAGED_FILES.get(defect, flip_one_bit)(directory / "model.amlscore")
    assert "model.amlscore" in assert_fails(*command.split())


@pytest.mark.parametrize(
    ("command", "exit_code", "expected"),
    [
        ("train -c absent.yaml", 2, "absent.yaml"),
        ("train -c transactions.parquet", 2, "transactions.parquet"),
        ("train -c config.yaml --model alerts", 2, "directory"),
        ("train -c config.yaml --model transactions.parquet", 2, "overwrite"),
        ("score -c config.yaml --out config.yaml", 2, "config.yaml"),
        ("score -c config.yaml --input absent.parquet", 3, "absent.parquet"),
        ("explain -c config.yaml no-such-id", 3, "ID"),
        ("init absent.csv", 3, "absent.csv"),
    ],
)
def test_invalid_arguments_fail_cleanly(assert_fails, command, exit_code, expected):
    assert expected in assert_fails(*command.split(), exit_code=exit_code)
