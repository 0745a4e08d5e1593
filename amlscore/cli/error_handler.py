"""Map the exception that ends a run to a message and an exit code."""

import errno
import os
import traceback
from collections.abc import Iterator

from amlscore.core.errors import AmlscoreError, ConfigError

DEBUG_VARIABLE = "AMLSCORE_DEBUG"

_DISK_FULL_HINT = "Free some space and run the command again. Earlier outputs are unchanged."
_PERMISSION_HINT = "Give this user access, or choose another path."
_NOT_A_DIRECTORY_HINT = "A component of the path is a file; expected a directory."
_OS_ERROR_HINTS = {
    errno.ENOSPC: (_DISK_FULL_HINT, AmlscoreError.exit_code),
    errno.EDQUOT: (_DISK_FULL_HINT, AmlscoreError.exit_code),
    errno.EFBIG: ("Raise the limit on file size (ulimit -f).", AmlscoreError.exit_code),
    errno.EMFILE: ("Raise the limit on open files (ulimit -n).", AmlscoreError.exit_code),
    errno.EACCES: (_PERMISSION_HINT, ConfigError.exit_code),
    errno.EPERM: (_PERMISSION_HINT, ConfigError.exit_code),
    errno.EROFS: (_PERMISSION_HINT, ConfigError.exit_code),
    errno.ENOENT: ("Check the path.", ConfigError.exit_code),
    errno.ENAMETOOLONG: ("Check the path.", ConfigError.exit_code),
    errno.EISDIR: ("Specify a file, not a directory.", ConfigError.exit_code),
    errno.ENOTDIR: (_NOT_A_DIRECTORY_HINT, ConfigError.exit_code),
    errno.EEXIST: (_NOT_A_DIRECTORY_HINT, ConfigError.exit_code),
}


def format_error(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit code for `error`. The message has no customer data."""
    if isinstance(error, AmlscoreError):
        return str(error), error.exit_code
    if isinstance(error, MemoryError):
        return "Out of memory. Set runtime.memory_limit below this machine's free memory.", 1
    for cause in _iterate_causes(error):
        for error_number, (hint, exit_code) in _OS_ERROR_HINTS.items():
            # Polars drops errno, and keeps the code only in Rust's standard message.
            if getattr(cause, "errno", None) == error_number or f"(os error {error_number})" in str(
                cause
            ):
                path = getattr(cause, "filename2", None) or getattr(cause, "filename", None)
                prefix = f"{path}: " if path else ""
                return f"{prefix}{os.strerror(error_number)}. {hint}", exit_code
    return _format_unexpected_error(error), 1


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        wrapped = error.args[0] if error.args else None
        error = wrapped if isinstance(wrapped, OSError) else error.__cause__


def _format_unexpected_error(error: BaseException) -> str:
    """Format the traceback of `error` without its message, which may quote a cell value."""
    if os.environ.get(DEBUG_VARIABLE):
        return "".join(traceback.format_exception(error)).rstrip()
    frames = traceback.extract_tb(error.__traceback__)
    locations = "".join(f"\n  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames)
    return (
        f"Unexpected error ({type(error).__name__}). Its message is omitted, as it may contain "
        f"customer data: run again with {DEBUG_VARIABLE}=1 to see it. Traceback:{locations}"
    )
