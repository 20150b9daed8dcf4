"""Keeps Python's cycle collector from scanning, again and again, objects that are all made to last."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def collector_paused() -> Iterator[None]:
    """For loading and listing. Never for work on rows, whose memory a cycle could hold."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def starting_up() -> Iterator[None]:
    """For a command, which owns its process: what it loads first is never scanned, and nothing is at exit."""
    with collector_paused():
        yield
        _freeze_once()


@cache
def _freeze_once() -> None:
    gc.freeze()
    atexit.register(gc.freeze)  # for the libraries that are imported later, such as a source's
