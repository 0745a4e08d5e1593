import numpy as np
import pytest

from amlscore.config.provenance import describe_provenance
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.ingest.batch_reader import BatchReader
from tests.ingest.helpers import make_frame

ROWS = make_frame(risk=[1.0, 2.0, 3.0])
MESSAGE = r"0\.parquet: the file was modified, replaced or removed during the run"


def replace_export(directory, frame):
    directory.write_file("next.parquet", frame).replace(directory.path / "in/0.parquet")


@pytest.mark.parametrize("replacement", [ROWS.reverse(), ROWS[:1], ROWS.drop("risk")])
def test_extras_are_not_read_from_a_replaced_file(directory, replacement):
    transactions = directory.load_files(ROWS, extra_features="risk")
    replace_export(directory, replacement)
    with pytest.raises(InputError, match=MESSAGE):
        transactions.read_extras(["risk"], np.arange(3))


def test_file_replaced_during_the_load_stops_the_run(directory, monkeypatch):
    read_batches = BatchReader.iter_batches

    def replace_and_read(*arguments):
        replace_export(directory, ROWS[:1])
        return read_batches(*arguments)

    monkeypatch.setattr(BatchReader, "iter_batches", replace_and_read)
    with pytest.raises(InputError, match=MESSAGE):
        directory.load_files(ROWS)


@pytest.mark.parametrize("is_removed", [False, True])
def test_manifest_does_not_hash_a_version_that_was_not_read(directory, is_removed):
    transactions = directory.load_files(ROWS)
    replace_export(directory, ROWS.reverse())
    if is_removed:
        transactions.files[0].path.unlink()
    config = Config.from_dict({"data": {"transactions": "in"}}, directory.path)
    with pytest.raises(InputError, match=MESSAGE):
        describe_provenance(config, transactions)
