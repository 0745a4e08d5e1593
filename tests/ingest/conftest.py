import polars as pl
import pytest

from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.ingest.loader import load_transactions
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace


class InputDirectory:
    """A directory of test files. Those under `in/` are loaded as the transactions."""

    def __init__(self, path, workspace):
        self.path = path
        self.workspace = workspace

    def write_file(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            getattr(content, f"write_{path.suffix[1:].replace('xlsx', 'excel')}")(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def build_settings(self, **data):
        return Config.from_dict({"data": {"transactions": "in"} | data}, self.path).data

    def load_files(self, *contents, inputs=(), since=None, until=None, **data):
        """Write frames as Parquet and other `contents` as CSV: 0.csv, 1.parquet and so on."""
        for index, content in enumerate(contents):
            extension = "parquet" if isinstance(content, pl.DataFrame) else "csv"
            self.write_file(f"in/{index}.{extension}", content)
        settings = self.build_settings(**data)
        return load_transactions(
            settings, self.workspace, labels=True, inputs=inputs, since=since, until=until
        )

    def load_frame(self, *contents, **options):
        return self.load_files(*contents, **options).table.read()

    def get_error(self, *contents, **options):
        """Return the message of the InputError that `load_files` must raise."""
        with pytest.raises(InputError) as error_info:
            self.load_files(*contents, **options)
        return str(error_info.value)


@pytest.fixture
def directory(tmp_path):
    with Workspace() as workspace:
        yield InputDirectory(tmp_path, workspace)


@pytest.fixture
def low_memory(tmp_path):
    """An InputDirectory whose batches have 1,000 rows, and mostly spill to disk."""
    with Workspace(RuntimeSettings(memory_limit="1MB")) as workspace:
        yield InputDirectory(tmp_path, workspace)
