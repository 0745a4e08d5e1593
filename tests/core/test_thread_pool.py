import subprocess
import sys
import threading

import pytest

from amlscore.core import resources
from amlscore.core.thread_pool import ThreadPool, parallel_map

TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(resources, "get_thread_count", lambda requested=0: requested or 2)


@pytest.mark.parametrize("task_count", [0, 1, 1000])
def test_results_are_in_task_order(task_count):
    assert parallel_map(str, iter(range(task_count))) == list(map(str, range(task_count)))


def test_tasks_run_concurrently():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    assert sorted(parallel_map(lambda _: barrier.wait(), range(2))) == [0, 1]


def test_single_thread_pool_runs_in_calling_thread():
    assert set(ThreadPool(1).map(lambda _: threading.get_ident(), range(9))) == {
        threading.get_ident()
    }


def test_nested_calls_do_not_deadlock():
    sums = parallel_map(lambda end: sum(parallel_map(abs, range(end))), range(50))
    assert sums == [sum(range(end)) for end in range(50)]


def test_earliest_failed_task_is_raised_and_later_tasks_do_not_start():
    second_task_failed = threading.Event()
    started_tasks = []

    def raise_error(task):
        started_tasks.append(task)
        if task == 0:
            second_task_failed.wait(TIMEOUT_SECONDS)
        second_task_failed.set()
        raise ValueError(f"task {task}")

    with pytest.raises(ValueError, match="task 0"):
        parallel_map(raise_error, range(100))
    assert sorted(started_tasks) == [0, 1]


def test_run_kernel_gives_all_threads_one_zeroed_counter():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    calls = []

    def record_call(task_counter, argument):
        calls.append((id(task_counter), task_counter.tolist(), argument))
        barrier.wait()

    ThreadPool().run_kernel(record_call, 5, "argument")
    assert calls == [(calls[0][0], [0], "argument")] * 2


def test_forked_child_gets_its_own_workers():
    code = f"""
import os, threading
from amlscore.core import resources
from amlscore.core.thread_pool import parallel_map

resources.get_thread_count = lambda requested=0: 2
barrier = threading.Barrier(2, timeout={TIMEOUT_SECONDS})
parallel_map(lambda _: barrier.wait(), range(2))
if os.fork() == 0:
    parallel_map(lambda _: barrier.wait(), range(2))
else:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)
