"""Dask workers: a local cluster on loopback, or an existing one.

Dask schedules and retries the tasks. Workers read the run's data from the scratch directory.
"""

import hashlib
import logging
import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from amlscore.core.errors import AmlscoreError, ConfigError
from amlscore.core.resources import get_thread_count
from amlscore.runtime.settings import RuntimeSettings

_CONNECT_TIMEOUT_SECONDS = 30
_NO_WORKER_TIMEOUT_SECONDS = 60  # long enough for a supervisor to restart a worker
_POLL_INTERVAL_SECONDS = 1
_CODE_MISMATCH_MESSAGE = (
    "A Dask worker has different amlscore code from this process, which can change scores. "
    "Install the same version on every worker, and restart the workers."
)


class DaskCluster:
    """A client of the workers in `settings`. Closing `exit_stack` stops it and local workers."""

    def __init__(
        self, settings: RuntimeSettings, scratch_directory: Path, exit_stack: ExitStack
    ) -> None:
        try:
            import distributed

            if settings.workers:
                import cryptography  # noqa: F401  (for the local cluster's certificate)
        except ImportError:
            raise ConfigError(
                "runtime.workers and runtime.scheduler need Dask. Install amlscore's `dask` extra."
            ) from None
        self._settings = settings
        self._scratch_directory = scratch_directory
        dask_logger = logging.getLogger("distributed")
        exit_stack.callback(dask_logger.setLevel, dask_logger.level)
        dask_logger.setLevel(logging.ERROR)
        exit_stack.enter_context(_restore_worker_variables())
        # The client takes a local cluster's credentials from the cluster object.
        address = settings.scheduler or exit_stack.enter_context(
            _start_local_cluster(settings, scratch_directory)
        )
        try:
            client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
            self.client = exit_stack.enter_context(client)
            self.client.wait_for_workers(settings.workers or 1, timeout=_CONNECT_TIMEOUT_SECONDS)
        except OSError, ValueError:
            raise ConfigError(
                f"Cannot connect to a Dask worker through {address}. Check runtime.scheduler."
            ) from None
        self.worker_count = len(self.client.nthreads())
        self._check_worker_code()

    def _check_worker_code(self) -> None:
        # Nested, so that it is pickled by value and also runs on a worker without this module.
        def read_code_hash() -> str | None:
            try:
                from amlscore.runtime.dask_cluster import compute_code_hash
            except ImportError:
                return None
            return compute_code_hash()

        if set(self.client.run(read_code_hash).values()) - {compute_code_hash()}:
            raise ConfigError(_CODE_MISMATCH_MESSAGE)

    def broadcast_value(self, value: object) -> Any:
        """Return a future of `value`. Unlike scattered data, it survives the loss of a worker."""
        import cloudpickle

        path = self._scratch_directory / f"{uuid.uuid4().hex}.task"
        path.write_bytes(cloudpickle.dumps(value))
        return self.submit(_load_value, path)

    def submit(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Return a future of `function(*arguments)`. Futures in `arguments` are resolved."""
        return self.client.submit(_run_task, compute_code_hash(), function, *arguments, pure=False)

    def map_tasks(
        self, function: Callable[..., Any], shared: Any, tasks: Iterable[Any]
    ) -> list[Any]:
        """Return `function(shared, task)` for each of `tasks`. `shared` may be a future."""
        futures = [self.submit(function, shared, task) for task in tasks]
        return [self.get_result(future) for future in futures]

    def get_result(self, future: Any) -> Any:
        """Wait for `future`, and return its value. A cluster failure raises AmlscoreError."""
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        try:
            self._wait_for_task(future)
            return future.result()
        except CancelledError, CommClosedError:
            raise AmlscoreError(
                "The connection to the Dask scheduler was lost. Check the cluster, and run again."
            ) from None
        except KilledWorker:
            gigabytes = self._settings.get_memory_limit() / 1e9
            raise AmlscoreError(
                "A Dask task failed because its worker was killed repeatedly. Increase "
                f"runtime.memory_limit ({gigabytes:.1f}GB), or reduce the number of workers "
                f"({self.worker_count})."
            ) from None

    def _wait_for_task(self, future: Any) -> None:
        """Wait while the cluster has a worker. Without one, Dask would wait indefinitely."""
        from distributed import wait

        last_worker_time = time.monotonic()
        while not future.done():
            with suppress(TimeoutError), self.client.as_current():
                wait(future, timeout=_POLL_INTERVAL_SECONDS)
            if future.done() or (self.client.status == "running" and self.client.nthreads()):
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > _NO_WORKER_TIMEOUT_SECONDS:
                raise AmlscoreError(
                    f"The Dask cluster has had no worker for {_NO_WORKER_TIMEOUT_SECONDS} seconds. "
                    "Restart the workers, and run again."
                )


@cache
def compute_code_hash() -> str:
    """Return the SHA-256 of amlscore's source files as they were at this process's first call."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.relative_to(package).as_posix().encode())
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _run_task(code_hash: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Check the code for each task, because a worker can join after the run has started."""
    if compute_code_hash() != code_hash:
        raise ConfigError(_CODE_MISMATCH_MESSAGE)
    return function(*arguments)


def _load_value(path: Path) -> Any:
    if not path.exists():
        raise ConfigError(
            f"A Dask worker cannot read {path.parent}. Mount runtime.scratch_dir on it."
        )
    return pickle.loads(path.read_bytes())


@contextmanager
def _restore_worker_variables() -> Iterator[None]:
    """Undo on exit the changes that Dask makes to this process's environment to spawn a worker."""
    import dask.config

    names = [
        *dask.config.get("distributed.nanny.pre-spawn-environ"),
        "PYTHONHASHSEED",
        "__DASK_PARENT_PID",
    ]
    original_values = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _start_local_cluster(settings: RuntimeSettings, scratch_directory: Path) -> Any:
    import dask.config
    from distributed import LocalCluster

    from amlscore.runtime.dask_security import LocalSecurity

    thread_count = str(max(get_thread_count() // settings.workers, 1))
    # TLS does not cover the HTTP status pages, which show logs and call stacks.
    no_routes: dict[str, list[str]] = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with dask.config.set(no_routes):
        return LocalCluster(
            n_workers=settings.workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            security=LocalSecurity.temporary(),  # other local users share the loopback
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            worker_dashboard_address="127.0.0.1:0",
            memory_limit=0,  # Tasks are sized to runtime.memory_limit.
            local_directory=str(scratch_directory),
            silence_logs=logging.CRITICAL,
            env={"NUMBA_NUM_THREADS": thread_count, "POLARS_MAX_THREADS": thread_count},
        )
