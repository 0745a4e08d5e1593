"""Substitute a scenario's `:name` parameters into its SQL, and scale them for a sweep."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal

from amlscore.alerts.scenarios.settings import Parameter, SegmentedParameter
from amlscore.alerts.sql.conditions import LOWERCASE_PREFIX
from amlscore.core.sql import (
    SqlError,
    TextEdit,
    apply_edits,
    find_parameters,
    quote_identifier,
    quote_string,
)

# A value with a leading zero, such as 0012, is a code and stays text.
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?")
_FORMATTED_NUMBER = re.compile(r"[+-]?\d{1,3}(?:[_, ]\d{3})+(?:\.\d+)?|[\d.]+ ?[kKmM%]")


def substitute_parameters(
    text: str, parameters: Mapping[str, Parameter], list_names: Collection[str]
) -> str:
    """Return `text` with each `:name` replaced by its value. Those in `list_names` are kept."""
    edits = []
    for name, start, end in find_parameters(text):
        if name in parameters:
            sql = _format_parameter(name, parameters[name])
            is_enclosed = text[:start].rstrip().endswith("(") and text[end:].lstrip().startswith(
                ")"
            )
            if isinstance(parameters[name], tuple) and not is_enclosed:
                sql = f"({sql})"
            edits.append(TextEdit(start, end, sql))
        elif name not in list_names:
            raise SqlError(f":{name} is not defined under parameters or data.lists")
    return apply_edits(text, edits)


def scale_parameter(parameter: Parameter, factor: Decimal) -> Parameter | None:
    """Return `parameter` times `factor`, or None if it is not numeric. Integers stay integers."""
    if isinstance(parameter, tuple):
        return None
    if isinstance(parameter, SegmentedParameter):
        if not all(map(_NUMBER.fullmatch, [parameter.default, *parameter.values.values()])):
            return None
        return SegmentedParameter(
            by=parameter.by,
            values={key: _scale_number(value, factor) for key, value in parameter.values.items()},
            default=_scale_number(parameter.default, factor),
        )
    return _scale_number(parameter, factor) if _NUMBER.fullmatch(parameter) else None


def format_parameter_value(parameter: Parameter) -> str:
    """Return `parameter` for a report: `10000`, or `10000 (business: 50000)`."""
    if not isinstance(parameter, SegmentedParameter):
        return parameter if isinstance(parameter, str) else ", ".join(parameter)
    segments = ", ".join(f"{segment}: {value}" for segment, value in parameter.values.items())
    return f"{parameter.default} ({segments})"


def _scale_number(text: str, factor: Decimal) -> str:
    scaled = Decimal(text) * factor
    return f"{scaled.normalize():f}" if "." in text or "e-" in text.lower() else str(round(scaled))


def _format_parameter(name: str, parameter: Parameter) -> str:
    if isinstance(parameter, tuple):
        return ", ".join(_format_literal(name, value) for value in parameter)
    if not isinstance(parameter, SegmentedParameter):
        return _format_literal(name, parameter)
    branches = " ".join(
        f"WHEN {quote_string(segment.lower())} THEN {_format_literal(name, value)}"
        for segment, value in parameter.values.items()
    )
    column = quote_identifier(LOWERCASE_PREFIX + parameter.by)
    return f"(CASE {column} {branches} ELSE {_format_literal(name, parameter.default)} END)"


def _format_literal(name: str, value: str) -> str:
    if _FORMATTED_NUMBER.fullmatch(value):
        raise SqlError(f":{name} is {value!r}. Write a number without separators or suffixes")
    if not _NUMBER.fullmatch(value):
        return quote_string(value)
    return f" {value}"  # the space keeps `-:name` from becoming a comment
