"""The two ways to bound time: cancel work that can be cancelled, and stop waiting for work that cannot."""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Condition, Event, Lock, Thread
from typing import Generic, TypeVar

from dq_assets.model.errors import TimeLimitError
from dq_assets.model.values import show_duration

Value = TypeVar("Value")
# A cancellation that comes between two steps of a query is lost, so it is repeated.
CANCEL_AGAIN_SECONDS = 0.2
# The timer's thread looks this often for whether it is still needed.
IDLE_SECONDS = 1


class _Timer:
    """Starts actions at their deadlines. One thread waits for all, since a thread for each slows small queries down."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._deadlines: dict[Callable[[], None], float] = {}
        # None while there is no thread.
        self._wakes_at: float | None = None

    @contextmanager
    def scheduled(self, action: Callable[[], None], deadline: float) -> Iterator[None]:
        """Call the action in a thread of its own at the deadline, unless the block has ended."""
        try:
            with self._changed:
                self._deadlines[action] = deadline
                if self._wakes_at is None:
                    Thread(target=self._wait, daemon=True).start()
                    self._wakes_at = deadline
                elif deadline < self._wakes_at:
                    self._changed.notify()
            yield
        finally:
            with self._changed:
                self._deadlines.pop(action, None)

    def _wait(self) -> None:
        with self._changed:
            try:
                while True:
                    now = time.monotonic()
                    for action in [action for action, deadline in self._deadlines.items() if deadline <= now]:
                        Thread(target=action, daemon=True).start()  # a server may be slow to take a cancellation
                        del self._deadlines[action]
                    self._wakes_at = min([now + IDLE_SECONDS, *self._deadlines.values()])
                    self._changed.wait(self._wakes_at - now)
                    if not self._deadlines:
                        return
            finally:
                self._wakes_at = None


# By process, since a forked child has none of its parent's threads.
_timers: dict[int, _Timer] = {}


@contextmanager
def cancelled_at(deadline: float, cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` from the deadline, a time of `time.monotonic`, until the block ends."""
    done, cancelling = Event(), Lock()

    def keep_cancelling() -> None:
        while not done.is_set():
            with cancelling, suppress(Exception):  # if the engine has gone, the query will say so
                if not done.is_set():
                    cancel()
            done.wait(CANCEL_AGAIN_SECONDS)

    timer = _timers.get(os.getpid()) or _timers.setdefault(os.getpid(), _Timer())
    try:
        with timer.scheduled(keep_cancelling, deadline):
            yield
    finally:
        with cancelling:  # so that the next query is never the one to be cancelled
            done.set()


class Watchdog:
    """Limits one query's time. Only the time inside `running` counts, so a stream is not charged for its reader."""

    def __init__(self, limit: timedelta, cancel: Callable[[], object]) -> None:
        self._limit, self._cancel = limit, cancel
        self._left = limit.total_seconds()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run one step of the query, and raise TimeLimitError if it had to be cancelled."""
        deadline = time.monotonic() + self._left
        try:
            with cancelled_at(deadline, self._cancel):
                yield
        except Exception:
            if time.monotonic() < deadline:
                raise
            raise TimeLimitError(
                f"the query was stopped at its time limit of {show_duration(self._limit)}; "
                "make it cheaper, or raise time under limits in dq.yaml"
            ) from None
        finally:
            self._left = deadline - time.monotonic()


class BackgroundCall(Generic[Value]):
    """Calls a function in a thread of its own, so that the caller can stop waiting for it."""

    def __init__(self, function: Callable[[], Value]) -> None:
        self._answer: Future[Value] = Future()
        self._thread = Thread(target=self._work, args=(function,), daemon=True)
        self._thread.start()

    def _work(self, function: Callable[[], Value]) -> None:
        try:
            self._answer.set_result(function())
        except BaseException as error:
            self._answer.set_exception(error)

    def ends_within(self, seconds: float) -> bool:
        return bool(wait([self._answer], max(seconds, 0)).done)

    def result(self) -> Value:
        return self._answer.result()

    def interrupt(self) -> None:
        """Raise SystemExit in the thread. It can strike anywhere, so it is never for code that writes to the lake."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
        )


def call_within(limit: timedelta, function: Callable[[], Value], *, interrupt: bool = False) -> Value:
    """Return the function's result, or raise TimeoutError. A late call runs on, unless `interrupt` is set."""
    call = BackgroundCall(function)
    if call.ends_within(limit.total_seconds()):
        return call.result()
    if interrupt:
        call.interrupt()
    raise TimeoutError(f"no answer in {show_duration(limit)}")
