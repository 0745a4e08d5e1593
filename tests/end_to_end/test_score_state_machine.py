"""Random sequences of deliveries and runs, against a reference model of what must be scored.

Every payment has its own timestamp, which identifies it in the output whatever its transaction id
is. Every version of a payment has its own amount, which identifies it in the reference model.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import polars as pl
import pytest
import yaml
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from amlscore.ingest.prepared import preparation

FIRST_DAY = datetime(2025, 3, 1)  # the first model is trained on the days before it
RETRAINED_DAYS = 3  # the second model is trained on so many days more
FOLLOW_UPS = (timedelta(0), timedelta(days=1))
DAY = timedelta(days=1)
LEDGER_COLUMNS = {"account": "account", "counterparty": "counterparty"}
LAYOUTS = ("unique_ids", "daily_ids", "no_ids", "ledger")
FLAGS = st.sampled_from(["", "--input", "--as-of", "--since"])


class Payment(NamedTuple):
    transaction_id: str
    timestamp: datetime
    sender: str
    receiver: str
    amount: float
    currency: str
    type: str


class Entry(NamedTuple):
    """A row of a file. A ledger has a debit and a credit for each payment."""

    payment: Payment
    is_credit: bool = False


class Environment(NamedTuple):
    cli: object
    source: pl.DataFrame
    models: dict  # follow-up: the paths of the first and the second model


class ScoreMachine(RuleBasedStateMachine):
    def __init__(self, environment):
        super().__init__()
        self.environment = environment
        self.directory = Path(tempfile.mkdtemp())
        self.output_directory = self.directory / "alerts"
        self.files = {}  # path: entries, in order of delivery
        self.payments = {}  # amount: the current version of each delivered payment
        self.pending_credits = []
        self.stray_amounts = set()
        self.waiting_amounts = set()
        self.unreported_days = set()  # of late rows before the start
        self.scored_amounts = set()
        self.scored_times = set()
        self.seen_runs = set()
        self.id_counts = Counter()
        self.serials = count(1)
        self.next_day = FIRST_DAY
        self.start = None  # fixed by the first run
        self.model_index = 0

    @initialize(
        layout=st.sampled_from(LAYOUTS),
        follow_up=st.sampled_from(FOLLOW_UPS),
        later_file_wins=st.booleans(),
        flag=FLAGS,
    )
    def start_feed(self, layout, follow_up, later_file_wins, flag):
        self.layout = layout
        self.follow_up = follow_up
        self.later_file_wins = later_file_wins
        data = {"transactions": "feed"}
        if layout == "ledger":
            data["columns"] = LEDGER_COLUMNS
        if later_file_wins:
            data["on_conflict"] = "last_file_name"
        (self.directory / "feed").mkdir()
        config = {"data": data, "alerts": {"case_pages": 0}}
        (self.directory / "config.yaml").write_text(yaml.safe_dump(config))
        self.deliver_period(FIRST_DAY - 10 * DAY, FIRST_DAY)
        self.deliver_days(2)
        self.run_score(flag)

    # Deliveries

    @rule(day_count=st.integers(1, 2), flag=FLAGS)
    def deliver_and_score(self, day_count, flag):
        self.deliver_days(day_count)
        self.run_score(flag)

    @rule(age=st.integers(1, 3))
    def deliver_file_again(self, age):
        entries = list(self.files.values())[-age]
        self.write_file([entry for entry in entries if entry.payment.amount in self.payments])

    @rule(age_days=st.integers(1, 6))
    def deliver_late_row(self, age_days):
        timestamp = self.next_day - age_days * DAY + timedelta(seconds=next(self.serials))
        self.deliver_payment(timestamp)
        if timestamp < self.start:
            self.unreported_days.add(timestamp.date())

    @rule(days_ahead=st.sampled_from([60, 10_000]))
    def deliver_stray_row(self, days_ahead):
        timestamp = self.next_day + days_ahead * DAY + timedelta(seconds=next(self.serials))
        self.stray_amounts.add(self.deliver_payment(timestamp).amount)

    @precondition(lambda self: self.layout in ("unique_ids", "daily_ids"))
    @rule(age=st.integers(1, 100))
    def correct_amount(self, age):
        candidates = [
            p for p in self.payments.values() if self.start <= p.timestamp < self.next_day
        ]
        old = candidates[-age % len(candidates)]
        new = old._replace(amount=self.build_amount(old.amount * 10))
        self.payments[new.amount] = new
        del self.payments[old.amount]
        if self.later_file_wins:
            self.write_file([Entry(new)])
            return
        for path, entries in self.files.items():
            if Entry(old) in entries:
                self.write_file([Entry(new) if e.payment == old else e for e in entries], path)

    @rule(is_deleted=st.booleans())
    def damage_cache(self, is_deleted):
        for path in sorted(self.output_directory.glob(".amlscore/cache/*"))[::2]:
            if is_deleted:
                path.unlink()
            else:
                path.write_bytes(path.read_bytes()[1:])

    @rule()
    def deliver_damaged_file(self):
        """A day of which 40% is bad stops the run, and is scored after it is exported again."""
        self.deliver_days(1)
        path, entries = list(self.files.items())[-1]
        is_bad = pl.int_range(pl.len()) % 5 < 2
        damaged = pl.read_parquet(path).with_columns(pl.when(~is_bad).then("amount"))
        damaged.write_parquet(path)
        # The share of the whole history stays below the limit.
        result = self.invoke_score(max_reject_share=0.2)
        assert result.exit_code == 3, "a delivery with 40% bad rows was accepted"
        self.write_file(entries, path)

    @rule()
    def skip_day(self):
        self.deliver_days(1)
        missing_day = self.next_day
        self.run_score("")
        self.pending_credits = []
        self.next_day += DAY
        self.deliver_days(1)
        assert str(missing_day.date()) in self.run_score(""), "a missing day was not reported"

    # Runs

    @precondition(lambda self: self.model_index == 0)
    @rule()
    def retrain(self):
        self.deliver_days(max((FIRST_DAY - self.next_day).days + RETRAINED_DAYS, 0))
        self.model_index = 1

    @rule(sync_count=st.integers(0, 24), day_count=st.integers(0, 1))
    def kill_run(self, sync_count, day_count):
        """Leave the output directory as it was at one of the run's calls of fsync."""
        self.deliver_days(1)
        snapshot = self.directory / "snapshot"
        calls = count()

        def take_snapshot(_):
            if next(calls) == sync_count:
                shutil.copytree(self.output_directory, snapshot)

        with mock.patch.object(os, "fsync", take_snapshot):
            result = self.invoke_score()
        assert result.exit_code == 0, result.stderr
        if snapshot.exists():
            shutil.rmtree(self.output_directory)
            snapshot.rename(self.output_directory)
        self.unreported_days.clear()  # the killed run may have reported them
        self.deliver_days(day_count)
        self.run_score("")

    def teardown(self):
        try:
            if self.start and sys.exception() is None:
                self.deliver_days(1)
                self.run_score("")
        finally:
            shutil.rmtree(self.directory)

    # The reference model

    def run_score(self, flag):
        """Run `score`, check it against the reference model, and return its errors."""
        last_path, last_entries = list(self.files.items())[-1]
        as_of = self.next_day - DAY / 2 if flag == "--as-of" else datetime.max
        since = self.next_day - DAY
        values = {"--input": last_path, "--since": since.date(), "--as-of": as_of.isoformat()}
        result = self.invoke_score(*([flag, values[flag]] if flag else []))
        assert result.exit_code == 0, result.stderr
        self.start = self.start or (since if flag == "--since" else FIRST_DAY)
        self.read_new_runs()

        if flag == "--input":
            requested = {entry.payment.amount for entry in last_entries if not entry.is_credit}
        else:
            start = since if flag == "--since" else self.start
            requested = {p.amount for p in self.payments.values() if p.timestamp >= start}
        requested = (requested | self.waiting_amounts) & self.payments.keys()
        requested = {amount for amount in requested if self.payments[amount].timestamp <= as_of}
        last_eligible_time = min(as_of, self.get_current_time()) - self.follow_up
        due = {
            amount for amount in requested if self.payments[amount].timestamp <= last_eligible_time
        }
        due |= requested & self.stray_amounts
        assert not due - self.scored_amounts, "rows that are due were not scored"
        self.waiting_amounts = (self.waiting_amounts | requested) - self.scored_amounts

        if not flag:
            for day in self.unreported_days:
                late = [p for p in self.payments.values() if p.timestamp.date() == day][-1]
                is_reported = "NOT scored" in result.stderr
                assert late.amount in self.scored_amounts | self.waiting_amounts or is_reported, (
                    "a late row was neither scored nor reported"
                )
            self.unreported_days.clear()
        return result.stderr

    def read_new_runs(self):
        amounts = {payment.timestamp: amount for amount, payment in self.payments.items()}
        for run_directory in sorted(set(self.output_directory.glob("run-*")) - self.seen_runs):
            self.seen_runs.add(run_directory)
            last_eligible_time = self.get_current_time() - self.follow_up
            for row in pl.read_parquet(run_directory / "scores.parquet").iter_rows(named=True):
                timestamp = row["timestamp"]
                assert timestamp in amounts, "the second entry of a transfer was scored"
                amount = amounts[timestamp]
                assert amount not in self.scored_amounts, "a row was scored twice"
                is_eligible = timestamp <= last_eligible_time or amount in self.stray_amounts
                assert is_eligible, "a row was scored before its follow-up had passed"
                assert row["is_correction"] == (timestamp in self.scored_times)
                self.scored_amounts.add(amount)
                self.scored_times.add(timestamp)

    def get_current_time(self):
        return max(p.timestamp for p in self.payments.values() if p.timestamp < self.next_day)

    def invoke_score(self, *options, max_reject_share=0.01):
        config = yaml.safe_load((self.directory / "config.yaml").read_text())
        config["data"]["max_reject_share"] = max_reject_share
        (self.directory / "config.yaml").write_text(yaml.safe_dump(config))
        model = self.environment.models[self.follow_up][self.model_index]
        return self.environment.cli(
            *("score", "-c", self.directory / "config.yaml", "--model", model),
            *("--quiet", "--allow-short-history", *options),
        )

    # The feed

    def deliver_days(self, day_count):
        for _ in range(day_count):
            self.deliver_period(self.next_day, self.next_day + DAY)
            self.next_day += DAY

    def deliver_period(self, start, end):
        """In a ledger, the credits of the last day are booked and delivered on the next day."""
        rows = self.environment.source.filter(pl.col("timestamp").is_between(start, end, "left"))
        payments = [self.add_payment(row) for row in rows.iter_rows(named=True)]
        entries = [*self.pending_credits, *map(Entry, payments)]
        if self.layout == "ledger":
            credits = [Entry(payment, is_credit=True) for payment in payments]
            entries += [entry for entry in credits if entry.payment.timestamp < end - DAY]
            self.pending_credits = [e for e in credits if e.payment.timestamp >= end - DAY]
        self.write_file(entries)

    def deliver_payment(self, timestamp):
        payment = self.add_payment(
            self.environment.source.row(0, named=True) | {"timestamp": timestamp}
        )
        self.write_file([Entry(payment)])
        return payment

    def add_payment(self, row):
        id_scope = row["timestamp"].date() if self.layout == "daily_ids" else None
        self.id_counts[id_scope] += 1
        row |= {"transaction_id": str(self.id_counts[id_scope])}
        row |= {"timestamp": row["timestamp"].replace(microsecond=next(self.serials))}
        row |= {"amount": self.build_amount(row["amount"])}
        payment = Payment(*(row[name] for name in Payment._fields))
        self.payments[payment.amount] = payment
        return payment

    def build_amount(self, approximate_amount):
        return round(abs(approximate_amount)) + next(self.serials) / 100_000

    def write_file(self, entries, path=None):
        if not entries:
            return
        path = path or self.directory / "feed" / f"{len(self.files):03}.parquet"
        self.files[path] = entries
        frame = pl.DataFrame([entry.payment for entry in entries])
        if self.layout == "ledger":
            frame = build_ledger(
                frame.with_columns(is_credit=pl.Series([e.is_credit for e in entries]))
            )
        elif self.layout == "no_ids":
            frame = frame.drop("transaction_id")
        frame.write_parquet(path)


def build_ledger(frame):
    """Each entry has its own id, and a credit is booked at the start of the next day."""
    if_credit = pl.when("is_credit")
    return frame.select(
        "currency",
        "type",
        transaction_id=if_credit.then(pl.lit("C")).otherwise(pl.lit("D"))
        + pl.col("transaction_id"),
        timestamp=if_credit.then(pl.col("timestamp").dt.truncate("1d") + DAY).otherwise(
            "timestamp"
        ),
        account=if_credit.then("receiver").otherwise("sender"),
        counterparty=if_credit.then("sender").otherwise("receiver"),
        amount=if_credit.then("amount").otherwise(-pl.col("amount")),
    )


@pytest.fixture(scope="module")
def environment(tmp_path_factory, cli, synthetic):
    directory = tmp_path_factory.mktemp("models")
    source = synthetic.drop_nulls(["sender", "receiver"])
    models = {follow_up: [] for follow_up in FOLLOW_UPS}
    for follow_up, paths in models.items():
        config = {
            "data": {"transactions": "training.parquet", "columns": {"label": "is_laundering"}},
            "features": {"follow_up": f"{follow_up.days}d", "lookback": "3d"},
            "split": {"test": 0},
            "model": {"params": {"num_iterations": 5}},
        }
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        for end in (FIRST_DAY, FIRST_DAY + RETRAINED_DAYS * DAY):
            source.filter(pl.col("timestamp") < end).write_parquet(directory / "training.parquet")
            paths.append(directory / f"{follow_up.days}-{end.day}.amlscore")
            result = cli("train", "-c", directory / "config.yaml", "--model", paths[-1])
            assert result.exit_code == 0, result.stderr
    return Environment(cli, source, models)


def test_score_agrees_with_the_reference_model(environment, monkeypatch):
    monkeypatch.setattr(preparation, "MIN_FILE_ROWS", 10)  # so that the daily files are cached
    run_state_machine_as_test(
        lambda: ScoreMachine(environment),
        settings=settings(
            max_examples=6,
            stateful_step_count=8,
            phases=[Phase.generate],  # shrinking would take many minutes
            suppress_health_check=list(HealthCheck),
        ),
    )
