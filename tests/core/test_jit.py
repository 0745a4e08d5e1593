"""The kernel cache."""

import importlib
import os
import pwd
import sys
import tempfile
import threading
from pathlib import Path

import filelock
import numba
import pytest

from amlscore.core.jit import cache

CALLER = """
from amlscore.core.jit.decorators import kernel
from root.package.second.callee import get_number

@kernel
def call_callee():
    return get_number()
"""
CALLEE = """
from amlscore.core.jit.decorators import internal_kernel

@internal_kernel
def get_number():
    return {}
"""


def test_cache_is_reused_until_a_dependency_changes_or_it_is_corrupt(tmp_path, monkeypatch):
    package = tmp_path / "root" / "package"
    for directory in (package.parent, package, package / "first", package / "second"):
        directory.mkdir()
        (directory / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(cache, "_get_cache_root", lambda: tmp_path / "cache")
    monkeypatch.setattr(cache, "_hash_package", cache._hash_package.__wrapped__)

    def run_caller():
        """Import the modules anew. Return the kernel's result and its number of cache hits."""
        kernel = importlib.import_module("root.package.first.caller").call_callee
        result = kernel(), len(kernel.stats.cache_hits)
        for name in [name for name in sys.modules if name.partition(".")[0] == "root"]:
            del sys.modules[name]
        return result

    (package / "first" / "caller.py").write_text(CALLER)
    (package / "second" / "callee.py").write_text(CALLEE.format(1))
    assert run_caller() == (1, 0)
    assert run_caller() == (1, 1)
    with monkeypatch.context() as context:
        context.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
        assert run_caller() == (1, 0)
    (package / "second" / "callee.py").write_text(CALLEE.format(2))
    assert run_caller() == (2, 0)
    for index_file in tmp_path.glob("cache/**/*.nbi"):
        index_file.write_bytes(index_file.read_bytes()[:40])
    assert run_caller() == (2, 0)
    assert run_caller() == (2, 1)


def test_saving_waits_for_the_index_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_get_cache_root", lambda: tmp_path)
    kernel_cache = cache._KernelCache(test_saving_waits_for_the_index_lock)
    is_saved = threading.Event()
    monkeypatch.setattr(kernel_cache, "_save_overload", lambda *_: is_saved.set())
    writer = threading.Thread(target=kernel_cache.save_overload, args=(None, None))
    with filelock.FileLock(Path(kernel_cache.cache_path, "index.lock")):
        writer.start()
        assert not is_saved.wait(0.2)
    writer.join()
    assert is_saved.is_set()


@pytest.fixture
def fallback_directory(tmp_path, monkeypatch):
    """Removes the home directory, and returns the cache directory that should be used instead."""
    for variable in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / f"amlscore-{os.getuid()}"


def test_temporary_directory_is_used_without_a_home_directory(fallback_directory, tmp_path):
    assert cache._get_cache_root.__wrapped__() == fallback_directory
    assert list(tmp_path.iterdir()) == [fallback_directory]


def test_directory_that_others_can_write_to_is_not_used(fallback_directory):
    fallback_directory.mkdir()
    fallback_directory.chmod(0o777)
    assert cache._get_cache_root.__wrapped__() is None
