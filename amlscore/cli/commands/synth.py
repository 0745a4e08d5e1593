"""`amlscore synth`: write a synthetic bank's transactions, accounts and case export."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from amlscore.cli.commands.result import CommandResult
from amlscore.core.atomic_files import check_absent, write_files_atomically
from amlscore.core.errors import ConfigError
from amlscore.core.progress import Progress, ProgressCallback
from amlscore.synthetic.generator import MIN_FULL_PERIOD_ROWS, SCHEMA, SyntheticDataGenerator

type _Sink = Callable[[pl.LazyFrame, BinaryIO], None]

_SINKS: dict[str, _Sink] = {
    ".parquet": partial(pl.LazyFrame.sink_parquet, row_group_size=250_000, compression_level=1),
    ".csv": partial(pl.LazyFrame.sink_csv, datetime_format="%Y-%m-%d %H:%M:%S"),
}


def execute_synth(
    row_count: int,
    seed: int,
    output_path: Path,
    progress: Progress,
    *,
    accounts_path: Path | None = None,
    cases_path: Path | None = None,
    force: bool = False,
) -> CommandResult:
    """Write `row_count` transactions to `output_path`, and the tables that have a path.

    An existing file is replaced only if `force` is set.
    """
    options = {"--out": output_path, "--accounts": accounts_path, "--cases": cases_path}
    _check_paths({option: path for option, path in options.items() if path}, force)
    if cases_path and row_count < MIN_FULL_PERIOD_ROWS:
        raise ConfigError(f"--cases needs --rows {MIN_FULL_PERIOD_ROWS} or more, got {row_count}.")
    generator = SyntheticDataGenerator(row_count, seed)
    positive_count = 0

    def iter_blocks(advance: ProgressCallback) -> Iterator[pl.DataFrame]:
        nonlocal positive_count
        for block in generator.iter_blocks():
            positive_count += int(block["is_laundering"].sum())
            advance(block.height)
            yield block.select(SCHEMA.names())

    with progress.track_step("Writing transactions", row_count) as advance:
        writers = {
            output_path: partial(_stream_blocks, iter_blocks(advance), _get_sink(output_path))
        }
        if accounts_path:
            accounts = generator.generate_accounts().lazy()
            writers[accounts_path] = partial(_get_sink(accounts_path), accounts)
        if cases_path:
            cases = generator.generate_case_export().lazy()
            writers[cases_path] = partial(_get_sink(cases_path), cases)
        write_files_atomically(writers)

    lines = [
        f"Wrote {row_count:,} synthetic transactions to {output_path}. "
        f"{positive_count:,} of them are laundering."
    ]
    if accounts_path:
        lines.append(f"Wrote the accounts table to {accounts_path}.")
    if cases_path:
        lines.append(f"Wrote the customer-level case export to {cases_path}.")
    summary = {
        "out": output_path,
        "accounts": accounts_path,
        "cases": cases_path,
        "rows": row_count,
        "laundering": positive_count,
        "seed": seed,
    }
    return CommandResult(summary, "\n".join(lines))


def _check_paths(paths_by_option: dict[str, Path], force: bool) -> None:
    for option, path in paths_by_option.items():
        if path.suffix.lower() not in _SINKS:
            raise ConfigError(f"{option} must end in .parquet or .csv, got {path}.")
        check_absent(path, force=force)
    if len({path.resolve() for path in paths_by_option.values()}) < len(paths_by_option):
        raise ConfigError(f"{', '.join(paths_by_option)} must name different files.")


def _get_sink(path: Path) -> _Sink:
    return _SINKS[path.suffix.lower()]


def _stream_blocks(blocks: Iterator[pl.DataFrame], sink: _Sink, file: BinaryIO) -> None:
    """Run `sink` in another thread, since Python handles no signal during a Polars call."""
    stop_event = Event()
    source = register_io_source(
        lambda *_: takewhile(lambda _: not stop_event.is_set(), blocks), schema=SCHEMA
    )
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(sink, source, file).result()
        finally:
            stop_event.set()
