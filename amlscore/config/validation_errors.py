"""Format pydantic's validation errors with the line, the key and the expected value."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from amlscore.config.yaml_loader import Key, YamlDocument

_MAX_LISTED_ERRORS = 40
_MAX_QUOTED_LENGTH = 60
_SECTION_MESSAGE = "must be a section of indented `name: value` lines"
_MESSAGES = {
    "missing": "is required",
    "model_type": _SECTION_MESSAGE,
    "dict_type": _SECTION_MESSAGE,
    "tuple_type": "must be a list, such as [a, b]",
    "too_long": "has too many items: the maximum is {max_length}",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_type": "must be a single text value",
    "path_type": "must be a path",
    "int_parsing": "must be a whole number, such as 1000",
    "int_type": "must be a whole number",
    "float_parsing": "must be a number, such as 0.5 or 10000",
    "float_type": "must be a number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "byte_size": "must be a size, such as 8GB",
    "byte_size_unit": "must be a size, such as 8GB",
}


class _SettingError(NamedTuple):
    line: int  # 0 if the key is absent
    key: Key
    details: ErrorDetails | None  # None for a duplicate key


def format_validation_errors(
    path: Path, document: YamlDocument, errors: Sequence[ErrorDetails], schema: type[BaseModel]
) -> str:
    """List `errors` against `schema`, and the duplicate keys of `document`, read from `path`."""
    # A union fails once for each member. The error with the deepest key is the most specific.
    errors_by_key = {get_error_key(e, document.value, schema): e for e in reversed(errors)}
    parent_keys = {key[:end] for key in errors_by_key for end in range(len(key))}
    key_errors = [
        _SettingError(_find_line(key, document), key, details)
        for key, details in errors_by_key.items()
        if key not in parent_keys
    ]
    key_errors += [_SettingError(line, key, None) for key, line in document.duplicate_keys]
    key_errors.sort(key=lambda error: error.line)
    count = "1 error" if len(key_errors) == 1 else f"{len(key_errors):,} errors"
    lines = [f"{path} has {count}:"]
    for line, key, details in key_errors[:_MAX_LISTED_ERRORS]:
        if details:
            message = _format_message(details, key, schema)
        else:
            message = f"already given on line {_find_line(key, document)}"
        location = f"line {line}" if line else ""
        lines.append("  " + ": ".join(filter(None, [location, _format_key(key), message])))
    if len(key_errors) > _MAX_LISTED_ERRORS:
        lines.append(f"  and {len(key_errors) - _MAX_LISTED_ERRORS:,} more")
    return "\n".join(lines)


def get_error_key(error: ErrorDetails, value: Any, schema: type[BaseModel]) -> Key:
    """Return the key of `error` in the config `value`, without pydantic's tags of union members."""
    key: list[str | int] = []
    for part in error["loc"]:
        child_keys = range(len(value)) if isinstance(value, list) else value
        if isinstance(child_keys, dict | range) and part in child_keys:
            value = value[part]
        elif part in _get_setting_names(schema):  # absent, or written under an alias
            value = None
        else:
            continue
        key.append(part)
    return tuple(key)


def list_setting_keys(schema: type[BaseModel], prefix: Key = ()) -> Iterator[Key]:
    """Yield every key of `schema`, after `prefix`, in the form that `normalize_key` returns."""
    for name, field in schema.model_fields.items():
        yield (*prefix, name)
        if section := _find_section_class(field.annotation):
            yield from list_setting_keys(section, (*prefix, name))


def normalize_key(key: Key, schema: type[BaseModel]) -> Key:
    """Remove list indices from `key`, and the names that users choose, such as a scenario's."""
    names = []
    section: type[BaseModel] | None = schema
    parts = (part for part in key if isinstance(part, str))
    for name in parts:
        names.append(name)
        field = section.model_fields.get(name) if section else None
        section = _find_section_class(field.annotation) if field else None
        if field and get_origin(field.annotation) is dict:
            next(parts, None)
    return tuple(names)


@cache
def _get_setting_names(schema: type[BaseModel]) -> set[str | int]:
    return {key[-1] for key in list_setting_keys(schema)}


def _find_section_class(annotation: Any) -> type[BaseModel] | None:
    """Return the settings class in `annotation`, which may be a union or a collection."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_section_class, get_args(annotation))), None)


def _find_line(key: Key, document: YamlDocument) -> int:
    """Return the line of `key` or of its closest enclosing section, or 0 if both are absent."""
    for end in range(len(key), 0, -1):
        if key[:end] in document.lines:
            return document.lines[key[:end]]
    return 0


def _format_message(error: ErrorDetails, key: Key, schema: type[BaseModel]) -> str:
    if error["type"] == "extra_forbidden":
        return f"unknown key. {_suggest_key(key, schema)}"
    if error["type"] in _MESSAGES:
        message = _MESSAGES[error["type"]].format(**error.get("ctx", {}))
    else:
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    value = error["input"]
    if isinstance(value, str) and error["type"] == "model_type" and ":" in value:
        return "put a space after each colon, and each setting on a line of its own"
    if isinstance(value, str | int | float) and len(str(value)) <= _MAX_QUOTED_LENGTH:
        return f"{message} (got {value!r})"
    return message


def _suggest_key(key: Key, schema: type[BaseModel]) -> str:
    """Suggest the closest name in the section of `key`, and other sections that have its name."""
    *section, raw_name = normalize_key(key, schema)
    name = str(raw_name).strip().lower().replace("-", "_").replace(" ", "_")[:100]
    valid_keys = list(list_setting_keys(schema))
    siblings = [str(valid[-1]) for valid in valid_keys if list(valid[:-1]) == section]
    if name in siblings:
        return f"Did you mean {name}?"
    other_keys = [_format_key(k) for k in valid_keys if name in (k[-1], _format_key(k))][:2]
    matches = get_close_matches(name, siblings, 1, cutoff=0.8 if other_keys else 0.6)
    if other_keys:
        suggestions = " or ".join(matches + other_keys)
        return f"Did you mean {suggestions}? (A dot is a level of indentation.)"
    if matches:
        return f"Did you mean {matches[0]}?"
    return f"The keys here are {', '.join(siblings)}."


def _format_key(key: Key) -> str:
    parts = (
        f"[{part + 1}]" if isinstance(part, int) else f".{part[:_MAX_QUOTED_LENGTH]}"
        for part in key
    )
    return "".join(parts).removeprefix(".")
