"""Rendering of a report as one self-contained HTML file and a JSON file with the same data."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from pydantic import BaseModel
from pydantic_core import to_json

from amlscore.core.atomic_files import check_replaceable
from amlscore.reports import formatters

_FILTERS = {
    "count": formatters.format_count,
    "decimal": formatters.format_decimal,
    "rate": formatters.format_rate,
    "percent": formatters.format_percent,
    "interval": formatters.format_interval,
    "fraction": formatters.format_fraction,
    "probability": formatters.format_probability,
    "day": formatters.format_date,
    "minute": formatters.format_timestamp,
    "money": formatters.format_money,
}
# A pattern that the reports of every release contain, by file suffix.
_SIGNATURES = {
    "html": re.compile(rb"""Content-Security-Policy" content="default-src 'none';"""),
    "json": re.compile(rb'\n "provenance": \{'),
}


def check_report_destination(stem: Path) -> None:
    """Raise ConfigError if `stem`.html or `stem`.json is unwritable or is not a report."""
    for suffix, signature in _SIGNATURES.items():
        check_replaceable(Path(f"{stem}.{suffix}"), signature, "a report")


def render_report(
    template_name: str, stem: Path, report_data: BaseModel | Mapping[str, Any], **context: Any
) -> dict[Path, bytes]:
    """Return the contents of `stem`.html and `stem`.json, by path.

    The JSON file is `report_data`. The template's variables are its fields and `context`.
    """
    html = render_template(template_name, **(dict(report_data) | context))
    json = to_json(report_data, indent=1, inf_nan_mode="null", by_alias=True)
    return {Path(f"{stem}.html"): html, Path(f"{stem}.json"): json + b"\n"}


def render_template(template_name: str, /, **context: Any) -> bytes:
    """Render a file of `templates/` as UTF-8, with the variables in `context` escaped."""
    template = _get_environment().get_template(template_name)
    return template.render(context).encode(errors="replace")


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # compiling a template takes longer than rendering it
    )
    environment.filters |= _FILTERS
    return environment
