"""Helpers that deliver daily input files, run `score` and read its output."""

import json
from datetime import date, timedelta
from pathlib import Path

import polars as pl

DAY = pl.col("timestamp").dt.date()


def get_june_date(day):
    """Return that day of June 2025. A `day` outside 1 to 30 is in another month."""
    return date(2025, 6, 1) + timedelta(days=day - 1)


def select_days(frame, first_day, last_day):
    """Return the rows from `first_day` to `last_day` of June, both included."""
    return frame.filter(DAY.is_between(get_june_date(first_day), get_june_date(last_day)))


def select_until(frame, last_day):
    """Return the rows up to and including `last_day` of June."""
    return frame.filter(DAY.le(get_june_date(last_day)))


def list_runs(output_directory):
    paths = Path(output_directory).iterdir()
    return sorted(path for path in paths if not path.name.startswith("."))


def read_all_runs(output_directory, name="scores"):
    runs = list_runs(output_directory)
    return pl.concat([pl.read_parquet(directory / f"{name}.parquet") for directory in runs])


def read_manifest(summary):
    return json.loads((Path(summary["folder"]) / "manifest.json").read_text())


def read_table(summary, name):
    return pl.read_parquet(Path(summary["folder"]) / f"{name}.parquet")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_ids(frame):
    """Return the sorted ids with their duplicates, so that a row scored twice is detected."""
    return sorted(frame["transaction_id"].cast(pl.String))


class ScoringProject:
    """A directory of input files, and a config that scores them with the model of `project`."""

    def __init__(self, directory, project, cli, **sections):
        self.feed = directory / "feed"
        self.output = directory / "alerts"
        self._cli = cli
        self.feed.mkdir()
        data = {"transactions": str(self.feed)} | sections.pop("data", {})
        self.config = project.write_config(directory, data=data, **sections)

    def write_input_file(self, name, frame):
        frame.write_parquet(self.feed / f"{name}.parquet")

    def run_score(self, *options):
        return self._cli("score", "-c", self.config, "--json", *options)

    def score(self, *options):
        """Run `score`, assert that it succeeds, and return its summary."""
        return self.run_score(*options).json
