"""Finds every point at which the product changes something that outlasts its process, from outside the product."""

import os
import signal
from collections import Counter
from functools import wraps
from pathlib import Path
from threading import Lock

import pyarrow.parquet as pq
import sqlalchemy as sa
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from dq_assets.integrations.callback import CallbackSender
from dq_assets.tables.duckdb_file import commit

_READS = ("SELECT", "WITH", "BEGIN", "PRAGMA")


class Steps:
    """Names the steps of this process, such as `store commit 2`, and sends it SIGKILL at the fatal one."""

    def __init__(self, fatal):
        self.taken, self._fatal, self._counts, self._lock = [], fatal, Counter(), Lock()
        sa.event.listen(sa.Engine, "before_cursor_execute", self._note_statement)
        sa.event.listen(sa.Engine, "commit", self._before_commit)
        self._wrap(PyArrowFile, "create", after="empty file")
        self._wrap(pq.ParquetWriter, "close", before="half-written file")
        self._wrap(PyArrowFileIO, "delete", before="file deletion")
        self._wrap(Path, "replace", before="file rename")
        self._wrap(commit, "_insert", after="open DuckDB transaction")
        self._wrap(commit, "apply", after="DuckDB log not checkpointed")
        self._wrap(CallbackSender, "send", before="alert")

    def step(self, kind):
        with self._lock:
            self._counts[kind] += 1
            self.taken.append(f"{kind} {self._counts[kind]}")
            if self.taken[-1] == self._fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    def _wrap(self, owner, name, before=None, after=None):
        real = getattr(owner, name)

        @wraps(real)
        def wrapped(*arguments, **options):
            if before:
                self.step(before)
            result = real(*arguments, **options)
            if after:
                self.step(after)
            return result

        setattr(owner, name, wrapped)

    def _note_statement(self, connection, cursor, statement, *rest):
        if not statement.lstrip().upper().startswith(_READS):
            connection.info["wrote"] = True

    def _before_commit(self, connection):
        """Just after a commit, the files are as they are just before the next step."""
        if connection.info.pop("wrote", False):
            self.step("store commit" if "store.db" in connection.engine.url.database else "catalog commit")
