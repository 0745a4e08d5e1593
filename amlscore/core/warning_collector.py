"""Collection of the warnings of one run, for its result, manifest and reports."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_active_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning and error of a `RunLogger`.

    The list belongs to the current context. It does not depend on the logging configuration, and
    concurrent runs in other threads do not add to it.
    """
    messages: list[str] = []
    token = _active_collectors.set((*_active_collectors.get(), messages))
    try:
        yield messages
    finally:
        _active_collectors.reset(token)


class RunLogger(logging.LoggerAdapter[logging.Logger]):
    """The logger called `name`, whose warnings and errors also go to `collect_warnings`."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name))

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if level >= logging.WARNING:
            message = str(msg) % args if args else str(msg)
            for messages in _active_collectors.get():
                if message not in messages:
                    messages.append(message)
        super().log(level, msg, *args, **kwargs)
