"""The one DuckDB database of a process. Starting one costs more than auditing a small table.

It holds no data and caches no file. Each session has its own connection, with its own views and time zone.
"""

import os
from functools import cache
from tempfile import TemporaryDirectory
from threading import Lock

import duckdb

_connecting = Lock()


@cache
def _database(process: int) -> tuple[duckdb.DuckDBPyConnection, TemporaryDirectory[str]]:
    """By process, since a forked child has none of its parent's threads."""
    spill = TemporaryDirectory(prefix="dq-")
    config = {
        # A name in a rule must never reach a Python variable or make DuckDB download anything.
        "python_enable_replacements": False,
        "autoinstall_known_extensions": False,
        "temp_directory": spill.name,
        "enable_external_file_cache": False,
    }
    return duckdb.connect(config=config), spill  # type: ignore[arg-type]


def new_connection() -> duckdb.DuckDBPyConnection:
    with _connecting:
        try:
            return _database(os.getpid())[0].cursor().execute("SELECT 1")
        except duckdb.FatalException:  # after an internal error, it refuses all further work
            _database.cache_clear()
            return _database(os.getpid())[0].cursor()
