"""A per-user disk cache of compiled kernels that cannot become stale.

Numba checks only the file that defines a kernel, and misses a change to a callee in another file.
Here the cache directory is named by a hash of the kernel's top-level package (`amlscore/gbdt`, for
example) with all its subpackages, and of `core/jit`. A kernel may use code and constants from those
two only. The cache contains pickles, so it is never shared between users.
"""

import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching
from numba.core.runtime import rtsys
lazy import filelock

log = logging.getLogger(__name__)

_LOCK_TIMEOUT_SECONDS = 30


def enable_cache(dispatcher: Any) -> None:
    """Attach the cache to a Numba `dispatcher`, unless no private directory is writable."""
    if _get_cache_root() is not None:
        dispatcher._cache = _KernelCache(dispatcher.py_func)


@cache
def _get_cache_root() -> Path | None:
    """Return the first candidate directory that this user, and no other, can write to."""
    for directory in _iter_cache_root_candidates():
        with contextlib.suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = directory.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
            if is_private and os.access(directory, os.W_OK):
                return directory
    return None


def _iter_cache_root_candidates() -> Iterator[Path]:
    if not hasattr(os, "getuid"):  # Ownership cannot be verified on this platform.
        return
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured_directory, "amlscore")
    else:
        # Without a home directory, the lookup raises or leaves "~" unexpanded.
        with contextlib.suppress(RuntimeError):
            user_directory = platformdirs.user_cache_path("amlscore")
            if user_directory.is_absolute():
                yield user_directory
    with contextlib.suppress(OSError):
        yield Path(tempfile.gettempdir(), f"amlscore-{os.getuid()}")


def _find_top_level_package(source_file: Path) -> Path:
    """Return the ancestor of `source_file` directly below its root package, or its directory."""
    directory = source_file.parent
    while all((parent / "__init__.py").exists() for parent in directory.parents[:2]):
        directory = directory.parent
    return directory


@cache
def _hash_package(package_directory: Path) -> str:
    """Hash everything that determines the machine code and is not in Numba's own cache key."""
    compiler_options = f"{numba.__version__} {numba.config.BOUNDSCHECK} {numba.config.OPT}"
    digest = hashlib.sha256(compiler_options.encode())
    for directory in (Path(__file__).parent, package_directory):
        for source_file in sorted(directory.rglob("*.py")):
            digest.update(source_file.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _log_compilation_once() -> None:
    log.info("Compiling kernels for this machine. Later runs load them from %s", _get_cache_root())


class _PackageHashLocator(caching.UserProvidedCacheLocator):
    def __init__(self, py_func: Callable[..., Any], py_file: str) -> None:
        super().__init__(py_func, py_file)
        package_directory = _find_top_level_package(Path(py_file))
        self._package_hash = _hash_package(package_directory)
        self._cache_path = f"{_get_cache_root()}/{package_directory.name}-{self._package_hash}"

    def get_source_stamp(self) -> str:
        return self._package_hash

    def get_disambiguator(self) -> str:
        """Distinguish modules that have the same file name in different subpackages."""
        return f"{Path(self._py_file).parent.name}-{self._lineno}"

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> _PackageHashLocator:
        return cls(py_func, py_file)


class _KernelCache(caching.FunctionCache):
    """Recompiles a corrupt entry, and leaves a kernel uncached if the cache cannot be written."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_PackageHashLocator,)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's implementation first imports the whole compiler, and SciPy if it is installed.
        # Cached code needs only the runtime, and a compilation imports the rest itself.
        rtsys.initialize(target_context)
        try:
            compiled = self._load_overload(sig, target_context)
        except Exception:  # Unpickling a truncated file can raise almost any exception.
            compiled = None
            with contextlib.suppress(OSError), self._lock_index():
                # Numba reuses data file names, so the old files must not outlive their index.
                for data_file in Path(self.cache_path).glob(f"{self._impl.filename_base}.*.nbc"):
                    data_file.unlink()
                self.flush()
        if compiled is None:
            _log_compilation_once()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError), self._lock_index():
            super().save_overload(sig, data)

    def _lock_index(self) -> filelock.BaseFileLock:
        """Serialize index updates, or two processes could give two signatures one data file.

        A timeout raises `TimeoutError`, which is an `OSError`.
        """
        return filelock.FileLock(Path(self.cache_path, "index.lock"), _LOCK_TIMEOUT_SECONDS)
