"""Reads a text file as UTF-8, in chunks of whole lines."""

import codecs
import io
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import webencodings

from amlscore.core.errors import InputError
from amlscore.ingest.sources.archives import FileReference

MAX_LINE_LENGTH = 4_000_000
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def iter_text_chunks(file: FileReference, encoding: str, chunk_bytes: int) -> Generator[bytes]:
    """Yield `file` as UTF-8, in chunks of about `chunk_bytes` that end at line ends.

    All line ends become line feeds. A byte-order mark overrides `encoding`. A UTF-8 file is passed
    through without validation, which is left to the parser: see `decode_chunk`.
    """
    remainder = b""
    try:
        with file.open_stream() as stream:
            for chunk in _iter_utf8_chunks(stream, encoding, chunk_bytes):
                data = remainder + chunk
                # A final carriage return may be the first half of a line end.
                end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
                remainder = data[end:]
                if end:
                    yield _normalize_line_ends(data[:end])
                if len(remainder) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{file.display_path}: a line is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} bytes. Check that this is a CSV file."
                    )
    except UnicodeError:
        raise _build_encoding_error(file.display_path, encoding) from None
    if remainder:
        yield _normalize_line_ends(remainder)


def decode_chunk(data: bytes, path: Path) -> str:
    """Decode `data` from `iter_text_chunks`, or raise InputError for the file at `path`."""
    try:
        return data.decode()
    except UnicodeError:
        raise _build_encoding_error(path, "utf-8") from None


def _iter_utf8_chunks(stream: IO[bytes], encoding: str, chunk_bytes: int) -> Iterator[bytes]:
    start = stream.read(len(codecs.BOM_UTF8))
    if webencodings.lookup(encoding) is webencodings.UTF8 and not start.startswith(_UTF16_BOMS):
        stream.seek(len(start) if start == codecs.BOM_UTF8 else 0)
        while chunk := stream.read(chunk_bytes):
            # Ending the chunk at a line end spares the caller two copies of it.
            yield chunk + stream.readline(io.DEFAULT_BUFFER_SIZE)
        return
    stream.seek(0)
    chunks = iter(partial(stream.read, chunk_bytes), b"")
    yield from map(str.encode, webencodings.iter_decode(chunks, encoding, errors="strict")[0])


def _normalize_line_ends(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _build_encoding_error(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path}: the text is not valid {encoding}. Set data.format.encoding to the file's "
        "encoding, such as windows-1252 or gb18030."
    )
