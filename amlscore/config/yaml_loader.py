"""Parse YAML into lists, mappings and strings, and record the line of every key.

YAML's implicit typing would make `NO` false, `0012` ten and `22:00` 1320. Only null is recognised,
and each setting converts its entries text.
"""

from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 50_000  # with every alias expanded

type Key = tuple[str | int, ...]

_NULLS = {"", "~", "null", "Null", "NULL"}
_DEPTH_ERROR = f"settings may be nested at most {MAX_DEPTH} deep"


class YamlError(Exception):
    """Invalid YAML. `line` counts from 1, and is None if the error has no location."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class YamlDocument:
    """The parsed `value`, the line of each key, and each duplicate key with its line."""

    value: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    duplicate_keys: list[tuple[Key, int]] = field(default_factory=list)


def parse_yaml(content: bytes) -> YamlDocument:
    """Parse the bytes `content`, within the limits above, or raise `YamlError`."""
    if len(content) > MAX_BYTES:
        raise YamlError(f"a config may be at most {MAX_BYTES // 1024} KiB. Is this a data file?")
    try:
        root = yaml.compose(content, _DepthLimitedLoader)
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, content) from None
    except yaml.reader.ReaderError:
        raise YamlError("this is not UTF-8 text. Save the config as UTF-8") from None
    builder = _DocumentBuilder()
    builder.document.value = builder.build_value(root, ()) if root else None
    return builder.document


class _DepthLimitedLoader(yaml.BaseLoader):
    """Rejects deep nesting while parsing, before it can overflow the stack."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise YamlError(_DEPTH_ERROR, self.peek_event().start_mark.line + 1)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _DocumentBuilder:
    def __init__(self) -> None:
        self.document = YamlDocument()
        self._value_count = 0

    def build_value(self, node: yaml.Node, key: Key, depth: int = 1) -> Any:
        line = node.start_mark.line + 1
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise YamlError(f"a config may hold at most {MAX_VALUES:,} values, aliases included")
        if depth > MAX_DEPTH:  # aliases can nest deeper than the text, or recursively
            raise YamlError(_DEPTH_ERROR, line)
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            raise YamlError("tags are not supported. Put text that starts with ! in quotes", line)
        self.document.lines.setdefault(key, line)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.build_value(item, (*key, i), depth + 1) for i, item in enumerate(node.value)
            ]
        assert isinstance(node, yaml.ScalarNode)
        return None if node.style is None and node.value in _NULLS else node.value

    def _build_mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for name, value in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise YamlError("a key must be a plain name", line)
            if name.value == "<<":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise YamlError("<< can merge only mappings", line)
                    inherited = self.build_value(base, key, depth + 1) | inherited
            elif name.value in entries:
                self.document.duplicate_keys.append(((*key, name.value), line))
            else:
                self.document.lines[*key, name.value] = line
                entries[name.value] = self.build_value(value, (*key, name.value), depth + 1)
        return inherited | entries


# PyYAML has no error codes, so a hint is selected by a substring of its message.
_HINTS = {
    "'\\t'": "Indent with spaces, not tabs",
    "alias": 'Put a pattern that starts with * in quotes: "*.parquet"',
    "escape": "Put text with backslashes in single quotes",
    "cannot start any token": "Remove ``` lines, and quote text that starts with % or @",
    "mapping values are not allowed": "Check the indentation, and put text with ': ' in quotes",
    "could not find expected ':'": "Write each setting as `name: value`, with a space",
    "expected <block end>": "Check the indentation",
}


def _convert_syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> YamlError:
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    hint = next((f". {hint}" for substring, hint in _HINTS.items() if substring in problem), "")
    if "\N{NO-BREAK SPACE}".encode() in content:
        hint = ". The file contains no-break spaces (U+00A0). Replace them with plain spaces"
    # PyYAML detects an unclosed quote, bracket or key later; report the line where it opened.
    is_unclosed = any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
    mark = error.context_mark if is_unclosed else error.problem_mark
    return YamlError(f"not valid YAML ({problem}){hint}", mark.line + 1 if mark else None)
