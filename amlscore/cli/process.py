"""The entry point, and the process-wide setup that only the CLI may do."""

import atexit
import gc
import io
import os
import signal
import sys

import typer

from amlscore.cli.app import app
from amlscore.core.errors import ConfigError
from amlscore.core.resources import get_thread_count


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Raise SystemExit, so that `finally` blocks run; the default action would skip them.

    Polars raises KeyboardInterrupt itself, and a second exception would interrupt the cleanup.
    """
    if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
        raise SystemExit(128 + signal_number)


def main() -> None:
    """Set the umask, signal handlers and thread counts, and run the command in `sys.argv`."""
    if not (hasattr(os, "getuid") and hasattr(os, "sysconf")):
        typer.echo(
            f"amlscore does not support the platform {sys.platform}: it needs a POSIX system such "
            "as Linux. On Windows, use WSL or a container.",
            err=True,
        )
        raise SystemExit(ConfigError.exit_code)
    os.umask(0o077)
    if isinstance(sys.stdout, io.TextIOWrapper):  # non-ASCII text must not fail in the C locale
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if (
            signal_number and signal.getsignal(signal_number) != signal.SIG_IGN
        ):  # nohup ignores SIGHUP
            signal.signal(signal_number, _exit_on_signal)
    # These libraries size their thread pools on import, and Numba ignores a container's quota.
    for variable in ("POLARS_MAX_THREADS", "NUMBA_NUM_THREADS"):
        os.environ.setdefault(variable, str(get_thread_count()))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # skips the garbage collection at exit
    app(prog_name="amlscore")
