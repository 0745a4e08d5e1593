import logging
from threading import Thread

from amlscore.core.thread_pool import parallel_map
from amlscore.core.warning_collector import RunLogger, collect_warnings

log = RunLogger("amlscore.test")


def test_distinct_warnings_and_errors_are_collected_at_any_log_level(caplog):
    with caplog.at_level(logging.CRITICAL, "amlscore.test"), collect_warnings() as messages:
        log.info("ignored")
        log.warning("%d rows", 3)
        log.warning("3 rows")
        log.error("100% rejected")
    assert messages == ["3 rows", "100% rejected"]


def test_pool_tasks_are_collected_but_unrelated_threads_are_not():
    with collect_warnings() as messages:
        parallel_map(log.warning, map(str, range(200)))
        thread = Thread(target=log.warning, args=["another run"])
        thread.start()
        thread.join()
    assert sorted(map(int, messages)) == list(range(200))
