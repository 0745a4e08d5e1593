"""Logging and progress on stderr: bars on a terminal, otherwise timestamped lines."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich import console, progress

from amlscore.core.progress import Progress, ProgressCallback

log = logging.getLogger("amlscore")

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def configure_reporting(*, quiet: bool) -> Iterator[Progress]:
    """Log to stderr, and yield a `Progress` that displays there. `quiet` shows errors only."""
    is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    handler = _StderrHandler()
    if is_terminal:
        handler.setFormatter(_TerminalFormatter())
    else:
        line_format = "%(asctime)s %(levelname)s %(message)s"
        handler.setFormatter(logging.Formatter(line_format, "%Y-%m-%dT%H:%M:%S%z"))
    display = _display_progress_bar if is_terminal else _log_progress
    previous_level = log.level
    log.setLevel(logging.INFO)
    handler.setLevel(logging.ERROR if quiet else logging.INFO)
    log.addHandler(handler)
    try:
        yield Progress(None if quiet else display)
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)


class _StderrHandler(logging.Handler):
    """Looks up stderr for each message, since a live progress bar replaces `sys.stderr`."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:  # a full log disk must not abort the run
            self.handleError(record)


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return prefix + record.getMessage()


@contextmanager
def _log_progress(name: str, total: int | None) -> Iterator[ProgressCallback]:
    start_time = time.monotonic()
    last_log_time = start_time
    completed_count = 0

    def report_progress(count: int) -> None:
        nonlocal completed_count, last_log_time
        completed_count += count
        if total and time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            log.info("%s: %s of %s", name, f"{completed_count:,}", f"{total:,}")

    log.info("%s", name)
    yield report_progress
    log.info("%s: done in %.1f s", name, time.monotonic() - start_time)


@contextmanager
def _display_progress_bar(name: str, total: int | None) -> Iterator[ProgressCallback]:
    """Show a live bar during the step, and replace it with the step's duration afterwards."""
    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<36}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(file=sys.stderr, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    )
    start_time = time.monotonic()
    with bar:
        task = bar.add_task(name, total=total)
        yield lambda count: bar.advance(task, count)
    print(f"  {name:<36} {time.monotonic() - start_time:5.1f} s", file=sys.stderr)
