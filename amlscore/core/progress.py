"""Timing and progress reporting for the named steps of a run."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

# Takes the number of work items completed since the previous call.
type ProgressCallback = Callable[[int], None]
# Takes a step's name and its number of work items, if that is known.
type ProgressDisplay = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]


class Progress:
    """Records the wall-clock `seconds` of each step, and shows the step on `display`, if any."""

    def __init__(self, display: ProgressDisplay | None = None) -> None:
        self._display = display
        self.seconds: dict[str, float] = {}

    @contextmanager
    def track_step(self, name: str, total: int | None = None) -> Iterator[ProgressCallback]:
        """Time the step `name` of `total` work items, and yield its progress callback.

        `name` is a key of `seconds`, and so of the timings in manifests and in `--json` output.
        """
        start_time = time.perf_counter()
        display = self._display(name, total) if self._display else nullcontext(lambda count: None)
        with display as report_progress:
            yield report_progress
        elapsed_seconds = time.perf_counter() - start_time
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed_seconds, 3)
