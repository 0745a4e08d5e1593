import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from amlscore.cli.app import app
from amlscore.synthetic.generator import generate_transactions

os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


class CommandOutput(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


class Project(NamedTuple):
    directory: Path
    config: Path
    transactions: Path
    model: Path
    summary: dict  # of `train --json`

    def write_config(self, directory, **sections):
        """Write a config for this data and model in `directory`, with `sections` merged in."""
        data = {"transactions": str(self.transactions), "columns": {"label": "is_laundering"}}
        content = {"data": data, "model": {"path": str(self.model)}}
        for name, section in sections.items():
            content[name] = content.get(name, {}) | section
        path = directory / "config.yaml"
        path.write_text(yaml.safe_dump(content))
        return path


@pytest.fixture(scope="session")
def cli():
    """A function that runs a command in this process, which saves a second of imports."""

    def run_command(*arguments, debug=True):
        environment = {"AMLSCORE_DEBUG": "1" if debug else None}
        command = [str(argument) for argument in arguments]
        result = CliRunner().invoke(app, command, env=environment, catch_exceptions=False)
        return CommandOutput(result.exit_code, result.stdout, result.stderr)

    return run_command


@pytest.fixture(scope="session")
def process():
    """A function that runs a command in a subprocess. Keywords go to `subprocess.run`."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "amlscore", *map(str, arguments)]
        completed = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        return CommandOutput(completed.returncode, completed.stdout, completed.stderr)

    return run_command


@pytest.fixture(scope="session")
def synthetic():
    """20,000 transactions, from 2025-01-01 to 2025-07-01."""
    return generate_transactions(20_000, seed=1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, synthetic, cli):
    """A project on `synthetic` with a default model. All tests share it, so it is read-only."""
    directory = tmp_path_factory.mktemp("trained")
    project = Project(
        directory=directory,
        config=directory / "config.yaml",
        transactions=directory / "transactions.parquet",
        model=directory / "model.amlscore",
        summary={},
    )
    synthetic.write_parquet(project.transactions)
    summary = cli("train", "-c", project.write_config(directory), "--json").json
    return project._replace(summary=summary)
