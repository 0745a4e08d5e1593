"""Renders an inferred config as commented YAML."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from amlscore.ingest.schema.inference import InferredConfig

_COMMENTS = {
    "transaction_id": "Optional: without one, a stable id is derived.",
    "timestamp": "Or [date column, time column].",
    "sender": "Or a key of several columns. Blank is outside the bank.",
    "currency": "Optional.",
    "type": "Optional: cash, wire, card...",
    "label": "Marks laundering. Only train and backtest need it.",
    "case_id": "For reports. Never a feature.",
    "typology": "For reports. Never a feature.",
    "account": "A ledger: each row belongs to one account.",
    "direction": "Debit or credit. Without it, the amount's sign decides.",
    "time_start": "The timestamp of the value 0. Replace it with the real one.",
}
_COMMENT_COLUMN = 38
_MAX_LISTED_COLUMNS = 40


def render_config_template(config: InferredConfig, transactions_path: Path) -> str:
    """Return `config` as YAML. Each unresolved option is a comment marked TO SETTLE."""
    column_entries = {
        field: _format_names(names) for field, names in config.list_column_entries().items()
    }
    format_entries = {key: _format_scalar(value) for key, value in config.format.items()}
    value_entries = {key: _format_list(values) for key, values in config.values.items()}
    path = _format_scalar(str(transactions_path))
    lines = [
        "# A draft from the file's header and first rows. Review it, then run",
        "# `amlscore check` and `amlscore train`. docs/input.md explains every key.",
        *_render_load_error(config.unresolved_options.get("data")),
        "data:",
        f"  transactions: {path}  # A file, a directory, a glob or a list.",
        *_render_section("columns", column_entries, config),
        *_render_section("format", format_entries, config),
        *_render_section("values", value_entries, config),
        "  # Your own columns, by name or glob. Name only what is known when a row is booked.",
        *_render_unused_columns(config.unused_columns),
        f"  extra_features: {_format_list(config.extra_features)}",
    ]
    return "\n".join(lines)


def _render_section(name: str, entries: dict[str, str], config: InferredConfig) -> Iterator[str]:
    prefix = f"data.{name}."
    questions = {
        key.removeprefix(prefix): question
        for key, question in config.unresolved_options.items()
        if key.startswith(prefix)
    }
    if entries or questions:
        yield f"  {name}:"
    for key, value in entries.items():
        if key not in questions:
            yield _append_comment(f"    {key}: {value}", _COMMENTS.get(key))
        elif value != "null":
            yield _append_comment(f"    {key}: {value}", f"TO SETTLE: {questions.pop(key)}")
    for key, question in questions.items():
        yield _append_comment(f"    # {key}:", f"TO SETTLE: {question}")


def _render_load_error(message: str | None) -> list[str]:
    if message is None:
        return []
    return textwrap.wrap(
        f"TO SETTLE: {message}", 100, initial_indent="# ", subsequent_indent="#   "
    )


def _render_unused_columns(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    text = "Not used: " + ", ".join(map(_format_scalar, names[:_MAX_LISTED_COLUMNS]))
    if len(names) > _MAX_LISTED_COLUMNS:
        text += ", ..."
    return textwrap.wrap(text, 100, initial_indent="  # ", subsequent_indent="  #   ")


def _append_comment(line: str, comment: str | None) -> str:
    return f"{line:<{_COMMENT_COLUMN}}  # {comment}" if comment else line


def _format_names(names: Sequence[str]) -> str:
    if not names:
        return "null"
    return _format_list(names) if len(names) > 1 else _format_scalar(names[0])


def _format_list(values: Sequence[str]) -> str:
    return f"[{', '.join(map(_format_scalar, values))}]"


def _format_scalar(text: str) -> str:
    if re.fullmatch(r"[\w/][\w/.#-]*( [\w/.-]+)*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).strip()
