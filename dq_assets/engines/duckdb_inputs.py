"""Sets up the files and frames that DuckDB reads, and divides those whose rows it could not hold.

DuckDB takes a whole row group from a file, and 2,048 rows from it at a time, however wide they are. Inputs are
measured only when their rows are streamed, or when a query has run out of memory.
"""

import glob
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa

from dq_assets.engines import batch_sizes
from dq_assets.engines.duckdb_positions import with_positions
from dq_assets.engines.remote.files import RemoteParquet, with_parts
from dq_assets.engines.remote.mounts import Mounts, location_sql
from dq_assets.engines.row_groups import RowGroup, copy_in_small_groups, row_groups, rows_per_batch
from dq_assets.model.columns.types import sql_type
from dq_assets.model.queries.relation import FILE_COLUMN, Frame, Input, ParquetFiles
from dq_assets.model.wording import counted

# A thread holds a row group's pages, its values, and what the query makes of them.
_COPIES = 4


@dataclass
class _Files:
    name: str
    source: ParquetFiles
    is_divided: bool = False

    @cached_property
    def groups(self) -> dict[str, list[RowGroup]]:
        if isinstance(self.source, RemoteParquet):  # opening their dictionaries would fetch columns that nobody reads
            ends = {file.location: file.footer() for file in self.source.files}
            return {path: list(row_groups(end, footer_only=True).values()) for path, end in ends.items()}
        return {path: list(row_groups(path).values()) for path in self.source.paths}


@dataclass
class _Frame:
    name: str
    table: pa.Table
    is_divided: bool = False

    @cached_property
    def batches(self) -> list[pa.RecordBatch]:
        return list(filter(len, batch_sizes.sliced(self.table.to_batches())))

    @cached_property
    def groups(self) -> dict[str, list[RowGroup]]:
        return {"the frame": [RowGroup(len(batch), batch_sizes.byte_size(batch)) for batch in self.batches]}


class Inputs:
    """The views of one connection."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        scratch_file: Callable[[], AbstractContextManager[str]],
        mounts: Mounts,
    ) -> None:
        self._connection, self._scratch_file, self._mounts = connection, scratch_file, mounts
        self._views: dict[Input, _Files | _Frame] = {}

    def add(self, name: str, source: Input, rows: ParquetFiles | Frame) -> None:
        """Create or replace the view of an input, given the files or the frame that hold its rows."""
        if isinstance(rows, Frame):
            self._connection.register(name, rows.table)
        else:
            self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {self._read(rows, {})}")
        self._views[source] = _Frame(name, rows.table) if isinstance(rows, Frame) else _Files(name, rows)

    def _read(self, files: ParquetFiles, copies: Mapping[str, str]) -> str:
        """Return the SQL for the files' rows, of which some are read from copies."""
        if not isinstance(files, RemoteParquet):
            copies = {**_respelled(files.paths), **copies}
        reached = self._mounts.add(self._connection, files.files) if isinstance(files, RemoteParquet) else files.paths
        paths = [copies.get(path, own) for path, own in zip(files.paths, reached, strict=True)]
        rows = _read_parquet(replace(files, paths=paths))
        if not files.with_file_column:
            return rows
        file = location_sql(FILE_COLUMN) if isinstance(files, RemoteParquet) else FILE_COLUMN
        if copies:
            originals = " ".join(f"WHEN {quoted(copy)} THEN {quoted(path)}" for path, copy in copies.items())
            file = f"CASE {FILE_COLUMN} {originals} ELSE {file} END"
        return rows if file == FILE_COLUMN else f"SELECT * REPLACE ({file} AS {FILE_COLUMN}) FROM ({rows})"

    def _of(self, sources: Iterable[Input]) -> list[_Files | _Frame]:
        return [self._views[source] for source in with_parts(sources) if source in self._views]

    def rows_per_batch(self, sources: Iterable[Input]) -> int:
        return rows_per_batch(one for view in self._of(sources) for groups in view.groups.values() for one in groups)

    def divide(self, sources: Iterable[Input], memory: int) -> bool:
        """Put smaller pieces in the place of those that are too large, and return whether there were any."""
        views = [view for view in self._of(sources) if not view.is_divided]
        for view in views:
            if isinstance(view, _Files):
                self._divide_files(view, memory)
            elif len(view.batches) > len(view.table.to_batches()):
                self._connection.register(view.name, pa.Table.from_batches(view.batches))
                view.is_divided = True
        return any(view.is_divided for view in views)

    def _divide_files(self, view: _Files, memory: int) -> None:
        ((threads,),) = self._connection.execute("SELECT current_setting('threads')").fetchall()
        at_once = max(1, min(threads, sum(map(len, view.groups.values()))))
        most, copies = max(memory // (_COPIES * at_once), 2 * batch_sizes.BATCH_BYTES), {}
        for path, groups in view.groups.items():
            if any(group.rows > 1 and group.memory > most for group in groups):
                with self._scratch_file() as copy:
                    copy_in_small_groups(_readable(view.source, path), copy)
                copies[path] = copy
        if not copies:
            return
        rows = self._read(view.source, copies)
        # A type that only DuckDB knows would not survive the copy.
        before, after = (self._connection.sql(query) for query in (f"FROM {view.name}", rows))
        if (before.columns, before.types) == (after.columns, after.types):
            self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {view.name} AS {rows}")
            view.groups |= {path: list(row_groups(copy).values()) for path, copy in copies.items()}
        view.is_divided = True

    def too_wide(self, sources: Iterable[Input], memory: int) -> str | None:
        """Describe a row or a row group that is too large for the memory and cannot be divided, if there is one."""
        # Only those that were measured, since this must not fail in its turn.
        measured = [view.groups for view in self._of(sources) if "groups" in vars(view)]
        sizes = [(one.memory, one.rows) for files in measured for groups in files.values() for one in groups]
        size, rows = max(sizes, default=(0, 0))
        if size <= max(memory // (2 * _COPIES), 2 * batch_sizes.BATCH_BYTES):
            return None
        what = "a single row" if rows == 1 else f"a row group of {counted(rows, 'row')}"
        return f"{what} takes {size // 10**6:,} MB, and does not fit in {memory // 10**6:,} MB of memory"


def _respelled(paths: Iterable[str]) -> dict[str, str]:
    """Return a plain path for each that DuckDB would report under another name, as it tidies those that it globs."""
    globbed = {path: Path(path) for path in paths if glob.has_magic(path)}
    return {
        path: str(own.parent.resolve() / own.name)
        for path, own in globbed.items()
        if ".." in own.parts or own.root == "//" or str(own) != path
    }


def _readable(files: ParquetFiles, path: str) -> str | IO[bytes]:
    return files.files[files.paths.index(path)].open() if isinstance(files, RemoteParquet) else path


def quoted(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _read_parquet(files: ParquetFiles) -> str:
    options = [
        f"[{', '.join(quoted(glob.escape(path)) for path in files.paths)}]",
        # Without this, filters skip files whose only offending value is a NaN.
        "can_have_nan = true",
        # Guessing columns from folder names turns NULL into 'null'.
        "hive_partitioning = false",
    ]
    if files.field_ids is not None:
        options.append(f"schema = {_by_field_id(files.field_ids)}")
    elif len(files.paths) > 1 and not files.alike:
        options.append("union_by_name = true")
    if files.with_file_column or files.numbering:
        options.append(f"filename = {quoted(FILE_COLUMN)}")
    source = f"read_parquet({', '.join(options)})"
    if files.numbering:
        return with_positions(files, list(map(quoted, files.paths)), source)
    return f"SELECT * FROM {source}"


def _by_field_id(fields: pa.Schema | pa.StructType) -> str:
    entries = []
    for field in fields:
        entry = f"name: {quoted(field.name)}, type: {quoted(sql_type(field.type).sql('duckdb'))}, default_value: NULL"
        if pa.types.is_struct(field.type):
            entry += f", children: {_by_field_id(field.type)}"
        entries.append(f"{int(field.metadata[b'PARQUET:field_id'])}: {{{entry}}}")
    return f"MAP {{{', '.join(entries)}}}"
