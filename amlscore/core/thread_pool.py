"""The process-wide thread pool.

The calling thread executes tasks too, and each task goes to the next idle thread. A call therefore
never waits for a worker that has not started, and calls may be nested.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any

lazy import numpy as np

from amlscore.core import resources


class ThreadPool:
    """A view of the shared workers that uses at most `max_threads` threads (0 or less: all)."""

    def __init__(self, max_threads: int = 0) -> None:
        self.thread_count = resources.get_thread_count(max_threads)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> list[Result]:
        """Return `[function(task) for task in tasks]`. `function` should release the GIL.

        After an exception no further task starts. The exception of the earliest failed task is
        raised, as in a serial loop.
        """
        indexed_tasks = list(enumerate(tasks))
        pending_tasks = iter(indexed_tasks)
        results: dict[int, Result] = {}
        errors: dict[int, BaseException] = {}

        def run_tasks() -> None:
            for index, task in pending_tasks:
                try:
                    results[index] = function(task)
                except BaseException as error:
                    errors[index] = error
                if errors:
                    return

        self._run_on_workers(run_tasks, len(indexed_tasks))
        if errors:
            raise errors[min(errors)]
        return [results[index] for index, _ in indexed_tasks]

    def run_kernel(self, kernel: Callable[..., None], max_threads: int, *arguments: Any) -> None:
        """Call `kernel(task_counter, *arguments)` on 1 to `max_threads` threads.

        The kernel acquires task indices with `atomic_add(task_counter, 0, 1)` until none is left.
        """
        task_counter = np.zeros(1, np.int64)
        self._run_on_workers(lambda: kernel(task_counter, *arguments), max_threads)

    def _run_on_workers(self, function: Callable[[], None], task_count: int) -> None:
        worker_count = min(self.thread_count, task_count) - 1
        futures = [
            _get_executor().submit(copy_context().run, function) for _ in range(worker_count)
        ]
        try:
            function()
        finally:
            for future in futures:
                if not future.cancel():
                    future.result()


def parallel_map[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> list[Result]:
    """Apply `function` to `tasks` on all available threads. See `ThreadPool.map`."""
    return ThreadPool().map(function, tasks)


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(resources.get_available_cores() - 1, 1), "amlscore")


# A forked child inherits the executor without its threads, so its queue would only grow.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)
