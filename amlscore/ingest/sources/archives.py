"""Addresses a file on disk, or a member of a zip archive, through one interface."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from amlscore.core.errors import InputError
from amlscore.ingest.sources.discovery import is_data_file

_GZIP_MAGIC = b"\x1f\x8b"
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype"})
_ENCRYPTED_FLAG = 0x1


class FileReference(NamedTuple):
    path: Path
    member: str | None = None  # within the zip archive at `path`

    @property
    def display_path(self) -> Path:
        return self.path / self.member.lstrip("/") if self.member else self.path

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Open the content, decompressed. Read errors within the context become InputError."""
        try:
            with ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self.member))
                is_gzipped = stream.read(2) == _GZIP_MAGIC
                stream.seek(0)
                if is_gzipped:
                    stream = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream)))
                yield stream
        except EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile:
            raise InputError(
                f"{self.display_path}: this compressed file is truncated or damaged. Export it "
                "again."
            ) from None
        except NotImplementedError:
            raise InputError(
                f"{self.display_path}: the archive's compression method is not supported. Extract "
                "it first."
            ) from None
        except OSError as error:
            raise InputError(f"{self.display_path}: cannot be read: {error.strerror}.") from None

    def read_bytes(self, byte_count: int = -1) -> bytes:
        """Return the first `byte_count` bytes of the content, or by default all of it."""
        with self.open_stream() as stream:
            return stream.read(byte_count)


def list_members(path: Path) -> list[FileReference]:
    """Return the data files in the zip archive at `path`, or else the file at `path` itself."""
    if not zipfile.is_zipfile(path):
        return [FileReference(path)]
    with FileReference(path).open_stream() as stream, zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    if any(member.filename in _WORKBOOK_MEMBERS for member in members):
        return [FileReference(path)]
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise InputError(f"{path}: the archive is password-protected. Extract it first.")
    names = sorted(
        {
            member.filename
            for member in members
            if not member.is_dir() and is_data_file(PurePosixPath(member.filename))
        }
    )
    if not names:
        raise InputError(f"{path}: the archive contains no data file.")
    return [FileReference(path, name) for name in names]
