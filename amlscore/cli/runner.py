"""The context in which every command runs: logging, result output and error handling."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import typer
lazy from pydantic_core import to_json

from amlscore.cli.commands.result import CommandResult
from amlscore.cli.console import configure_reporting, log
from amlscore.cli.error_handler import format_error
from amlscore.core.progress import Progress


@dataclass(frozen=True)
class CommandRun:
    progress: Progress
    prints_json: bool
    prints_text: bool

    def print_result(self, result: CommandResult) -> None:
        """Write `result` to stdout, as JSON, as text, or not at all."""
        if self.prints_json:
            typer.echo(_encode_json(result.summary))
        elif self.prints_text:
            typer.echo(result.text.rstrip("\n"))


@contextmanager
def start_command(as_json: bool, quiet: bool, *, is_query: bool = False) -> Iterator[CommandRun]:
    """Set up logging, and turn any exception into one log message and an exit code.

    Cron mails all output, so `quiet` also suppresses the text result, unless the result is the
    purpose of the command (`is_query`). `as_json` always prints it.
    """
    with configure_reporting(quiet=quiet) as progress:
        try:
            yield CommandRun(progress, prints_json=as_json, prints_text=is_query or not quiet)
        except SystemExit, KeyboardInterrupt, BrokenPipeError:
            raise
        except BaseException as error:  # Polars' PanicException is not an Exception
            message, exit_code = format_error(error)
            log.error("%s", message)
            raise typer.Exit(exit_code) from None


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Speed up imports, which allocate many long-lived objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _encode_json(summary: dict[str, Any]) -> str:
    """Encode dates and paths as strings, NumPy values as numbers or lists, and NaN as null."""
    text = to_json(summary, fallback=lambda value: value.tolist())
    return json.dumps(json.loads(text, parse_constant=lambda name: None))
