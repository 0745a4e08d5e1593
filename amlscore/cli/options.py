"""Options that several commands share."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from amlscore.core.time_units import parse_time


def _parse_time_option(text: str, *, end_of_day: bool = False) -> datetime:
    try:
        return parse_time(text, end_of_day=end_of_day)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def declare_path_option(*names: str, metavar: str = "PATH", help: str) -> Any:
    """Declare an option called `names`. The command checks the path, and sets the exit code."""
    return Option(*names, metavar=metavar, help=help, readable=False, show_default=False)


ConfigFile = Annotated[
    Path, declare_path_option("-c", "--config", metavar="CONFIG", help="The YAML config file.")
]
ModelFile = Annotated[
    Path | None, declare_path_option(help="The model file, instead of model.path.")
]
Since = Annotated[
    datetime | None,
    Option(
        parser=_parse_time_option,
        metavar="TIME",
        help="First date or time of the period, such as 2025-03-01.",
    ),
]
AsOf = Annotated[
    datetime | None,
    Option(
        parser=partial(_parse_time_option, end_of_day=True),
        metavar="TIME",
        help="Last date or time of the period. A date includes its whole day.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace the file at --out if there is one.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Log errors only.")]
