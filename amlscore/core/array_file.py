"""The container of model files and forest files: a JSON header and named numeric arrays.

    line 1   amlscore KIND FORMAT_VERSION
    line 2   sha256 CHECKSUM, of everything after this line
    line 3   one JSON object, whose key "arrays" lists the name, type and shape of each array
    then     the arrays' bytes, little-endian and in C order, without padding

The first two lines are the same in every format version, so any release can distinguish a newer
file from a corrupt one. Reading a file never executes code.
"""

import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt
from pydantic_core import to_json


class ArrayFileError(ValueError):
    """The file is of another kind, corrupt, or (`UnsupportedFormatError`) too new."""


class UnsupportedFormatError(ArrayFileError):
    """The file was written by a later release."""


class ArrayFile(NamedTuple):
    format_version: int
    header_json: bytes
    arrays: dict[str, np.ndarray]
    sha256: str  # of the whole file


class _ArrayEntry(BaseModel):
    name: str
    type: Annotated[str, Field(pattern=r"^(\|[biu]1|<[iu][248]|<f[48])$")]
    shape: tuple[NonNegativeInt, ...]


class _ArrayIndex(BaseModel):
    arrays: list[_ArrayEntry]


def get_file_signature(kind: str) -> bytes:
    """Return the bytes that every file of `kind`, such as "model", starts with."""
    return f"amlscore {kind} ".encode()


def encode_array_file(
    kind: str, format_version: int, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> bytes:
    """Return the file's content. `header` is JSON-compatible. Equal inputs give equal bytes."""
    entries = []
    buffers = []
    for name in sorted(arrays):
        array = arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False)
        entries.append(_ArrayEntry(name=name, type=array.dtype.str, shape=array.shape))
        buffers.append(array.tobytes())
    body = b"".join([to_json({**header, "arrays": entries}), b"\n", *buffers])
    preamble = f"{format_version}\nsha256 {hashlib.sha256(body).hexdigest()}\n"
    return get_file_signature(kind) + preamble.encode() + body


def read_array_file(path: Path, kind: str, max_format_version: int) -> ArrayFile:
    """Read and verify the file of `kind` at `path`. Raises OSError or ArrayFileError."""
    signature = get_file_signature(kind)
    with path.open("rb") as file:
        content = file.read(len(signature))  # A file of another kind may be huge.
        if not signature.startswith(content):
            raise ArrayFileError(f"{path} is not an amlscore {kind} file.")
        content += file.read()
    preamble = re.match(signature + rb"([1-9]\d{0,8})\nsha256 ([0-9a-f]{64})\n", content)
    if preamble is None:
        raise ArrayFileError(f"The {kind} file {path} is empty, truncated or corrupt.")
    format_version = int(preamble[1])
    if format_version > max_format_version:
        raise UnsupportedFormatError(
            f"The {kind} file {path} has format {format_version}, and this version of amlscore "
            f"reads up to format {max_format_version}. Upgrade amlscore."
        )
    body = content[preamble.end() :]
    if hashlib.sha256(body).hexdigest() != preamble[2].decode():
        raise ArrayFileError(
            f"The {kind} file {path} is truncated or corrupt: its checksum does not match."
        )
    header_json, _, data = body.partition(b"\n")
    try:
        arrays = _decode_arrays(_ArrayIndex.model_validate_json(header_json).arrays, data)
    except ValueError as error:
        raise ArrayFileError(f"The {kind} file {path} does not hold a valid {kind}.") from error
    return ArrayFile(format_version, header_json, arrays, hashlib.sha256(content).hexdigest())


def _decode_arrays(entries: list[_ArrayEntry], data: bytes) -> dict[str, np.ndarray]:
    arrays = {}
    offset = 0
    for entry in entries:
        size = math.prod(entry.shape) * np.dtype(entry.type).itemsize
        flat_array = np.frombuffer(data[offset : offset + size], entry.type)
        arrays[entry.name] = flat_array.reshape(entry.shape).copy()
        offset += size
    if offset != len(data):
        raise ValueError(f"The header lists {offset} bytes of arrays, but there are {len(data)}.")
    return arrays
