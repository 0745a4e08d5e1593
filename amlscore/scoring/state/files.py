"""Error handling, checksums and array output for the files of the state directory."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from amlscore.core.errors import InputError


class ChecksumError(ValueError):
    """The content of a state file differs from what was recorded."""


@contextmanager
def guard_state_read(path: Path) -> Iterator[None]:
    """Raise InputError if `path` is missing or damaged: an empty state would repeat alerts."""
    try:
        yield
    except (OSError, ValueError, EOFError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}), so it is unknown which rows have "
            f"been scored. Restore {path.parent} from a backup, or delete it and run with --since "
            "set to the first day that is still to be scored."
        ) from error


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_array(path: Path, array: np.ndarray) -> None:
    """Write the contiguous `array` as a .npy file. Unlike np.save, this keeps a failure's errno."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.view(np.uint8))
