"""Ends work that has had its time."""

import ctypes
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event, Lock, Thread
from typing import TypeVar

from dq_assets.model.errors import TimeLimitError
from dq_assets.model.values import show_duration

Value = TypeVar("Value")
# A cancellation that comes between two steps of a query is lost.
CANCEL_AGAIN_SECONDS = 0.2


class Watchdog:
    """For one query. Only the time inside `running` counts, so a stream is not charged for its reader's work."""

    def __init__(self, limit: timedelta, cancel: Callable[[], object]) -> None:
        self._limit, self._cancel = limit, cancel
        self._left = limit.total_seconds()
        self._cancelling = Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        done, began = Event(), time.monotonic()
        Thread(target=self._watch, args=(done, self._left), daemon=True).start()
        try:
            yield
        except Exception:
            if time.monotonic() - began < self._left:
                raise
            raise TimeLimitError(
                f"the query was stopped at its time limit of {show_duration(self._limit)}; "
                "make it cheaper, or raise time under limits in dq.yaml"
            ) from None
        finally:
            with self._cancelling:  # so that the next query is never the one to be cancelled
                done.set()
            self._left -= time.monotonic() - began

    def _watch(self, done: Event, seconds: float) -> None:
        while not done.wait(seconds):
            with self._cancelling, suppress(Exception):  # if the engine has gone, the query will say so
                if not done.is_set():
                    self._cancel()
            seconds = CANCEL_AGAIN_SECONDS


def call_within(limit: timedelta, function: Callable[[], Value]) -> Value:
    """For code that has no way to be cancelled. Raises TimeoutError, and leaves the call behind in a thread."""
    answer: Future[Value] = Future()

    def work() -> None:
        try:
            answer.set_result(function())
        except BaseException as error:
            answer.set_exception(error)

    worker = Thread(target=work, daemon=True)
    worker.start()
    if wait([answer], limit.total_seconds()).done:
        return answer.result()
    # As Ctrl-C would: a loop ends now, and a blocked call goes no further once it returns.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker.ident or 0), ctypes.py_object(SystemExit))
    raise TimeoutError(f"no answer in {show_duration(limit)}")
