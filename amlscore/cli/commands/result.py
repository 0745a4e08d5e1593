"""The output of a command."""

from typing import Any, NamedTuple


class CommandResult(NamedTuple):
    """`summary` is printed as JSON with `--json`, and `text` without it."""

    summary: dict[str, Any]
    text: str
