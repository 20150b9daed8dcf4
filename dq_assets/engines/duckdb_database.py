"""Shares one DuckDB database for each memory limit, since starting one costs more than auditing a small table.

It holds no data and caches no file. Each session has its own connection, with its own views and time zone.
"""

import atexit
import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import duckdb
from pydantic import ByteSize, TypeAdapter

from dq_assets.engines.scratch import scratch_folder
from dq_assets.model.limits import Limits

# DuckDB would take 80% of the machine's or the container's memory, and several runs often share that.
ITS_SHARE, OUR_SHARE, SMALL_MACHINE_BYTES = 0.8, 0.25, 2**30

# By process too, since a forked child has none of its parent's threads.
_databases: dict[tuple[int, int | None], duckdb.DuckDBPyConnection] = {}
_connecting: dict[int, Lock] = {}
_spills = ExitStack()
atexit.register(_spills.close)
if hasattr(os, "register_at_fork"):
    # A child never frees them: closing its parent's database, as it would on exit, aborts the process.
    os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(_databases)))


def new_connection(memory: int | None) -> duckdb.DuckDBPyConnection:
    key = os.getpid(), memory
    with _connecting.setdefault(os.getpid(), Lock()):
        try:
            if key in _databases:
                return _databases[key].cursor().execute("SELECT 1")
        except duckdb.FatalException:  # after an internal error, it refuses all further work
            pass
        _databases[key] = _start(memory)
        return _databases[key].cursor()


@contextmanager
def one_thread(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Run the block on one thread, which takes the least memory. Other sessions are slowed meanwhile."""
    connection.execute("SET threads = 1")
    try:
        yield
    finally:
        connection.execute("RESET threads")


def memory_limit(limits: Limits) -> int:
    """Return how many bytes DuckDB may use."""
    return limits.memory or _default_limit()


@cache
def _default_limit() -> int:
    with new_connection(None) as connection:
        return _current_limit(connection)


def _start(memory: int | None) -> duckdb.DuckDBPyConnection:
    config = {
        # A name in a rule must never reach a Python variable or make DuckDB download anything.
        "python_enable_replacements": False,
        "autoinstall_known_extensions": False,
        "temp_directory": str(_spills.enter_context(scratch_folder())),
        "enable_external_file_cache": False,
    }
    database = duckdb.connect(config=config)  # type: ignore[arg-type]
    return database.execute("SET memory_limit = ?", [f"{memory or _default_memory(database)}B"])


def _current_limit(database: duckdb.DuckDBPyConnection) -> int:
    ((shown,),) = database.execute("SELECT current_setting('memory_limit')").fetchall()
    return int(TypeAdapter(ByteSize).validate_python(shown))


def _default_memory(database: duckdb.DuckDBPyConnection) -> int:
    its_own = _current_limit(database)
    return max(int(its_own / ITS_SHARE * OUR_SHARE), min(its_own, SMALL_MACHINE_BYTES))
