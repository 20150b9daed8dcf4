"""Presents one version of a folder of files as a table, with its changes and loads."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import accumulate
from typing import Any, ClassVar

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.columns.schema_changes import GUESSED
from dq_assets.model.columns.types import find_field, is_moment
from dq_assets.model.errors import DataError, VersionGoneError
from dq_assets.model.partition import Partition, Partitioning
from dq_assets.model.queries.relation import Relation, empty, has_exact_bounds
from dq_assets.model.table import TableSpec
from dq_assets.model.values import listing
from dq_assets.tables.base import MIN_FILES_TO_PRUNE, Changes, Load, Span, UntracedVersion, at_version, may_overlap
from dq_assets.tables.file_folders.manifest import History, Manifest, folder_value
from dq_assets.tables.file_folders.measuring import TableFiles, layout_key
from dq_assets.tables.file_folders.reading import Files, Reader
from dq_assets.tables.file_history import FileHistory, Sought
from dq_assets.tables.files.folders import PARQUET


@dataclass(frozen=True)
class FolderVersion(UntracedVersion):
    table: TableFiles
    history: History
    manifest: Manifest
    # It says which files are still there.
    newest: Manifest
    column_ids: ClassVar[Mapping[str, str]] = {}
    renamed_columns: ClassVar[Mapping[str, str]] = {}
    properties: ClassVar[Mapping[str, str]] = {}

    @property
    def version(self) -> str:
        return str(self.manifest.number)

    @property
    def checkpoint(self) -> str:
        return f"{self.manifest.id}:{self.manifest.number}"

    @property
    def schema(self) -> pa.Schema:
        schema = self.manifest.arrow_schema
        return schema if self.manifest.format == PARQUET else schema.with_metadata(GUESSED)

    @property
    def partition_columns(self) -> list[str]:
        return list(self.manifest.folder_columns)

    @property
    def partitioning(self) -> Partitioning | None:
        for field in map(self.schema.field, self.partition_columns):
            if is_moment(field.type):
                values = (
                    folder_value(file.values.get(field.name), field.type) for file in self.manifest.files.values()
                )
                has_hours = any(isinstance(value, datetime) and value.hour for value in values)
                return Partitioning(column=field.name, grain="hour" if has_hours else "day")
        return None

    def require_readable(self) -> None:
        """Do nothing, since every file was looked at when the version was recorded."""

    @property
    def _origin(self) -> exp.Expr:
        return at_version(self.table.name, self.manifest.number)

    def _read(self, files: Files, origin: exp.Expr | None = None) -> Relation:
        files = {path: file for path, file in files.items() if file.rows}
        if gone := next((path for path, file in files.items() if not self.newest.has(path, file.stamp)), None):
            raise VersionGoneError(
                f"{self.table.location(gone)} has been changed or deleted since version {self.version} of "
                f"{self.table.name}; run dq watch to audit the table as it is now"
            )

        def prune(name: str, low: Any, high: Any) -> Relation:
            column = find_field(self.schema, name)
            if column is None or not (has_exact_bounds(column.type) or column.name in self.partition_columns):
                return rows
            bounds = {path: self.manifest.statistics_of(file, column) for path, file in files.items()}
            return self._read({path: files[path] for path in files if may_overlap(bounds[path], low, high)}, origin)

        rows = Reader(self.table, self.manifest, origin or self._origin).rows(files)
        return replace(rows, prune=prune) if len(files) >= MIN_FILES_TO_PRUNE else rows

    def rows(self, span: Span | None = None) -> Relation:
        files = self.manifest.files
        if span is None or not span.partitions:
            return self._read({} if span else files)
        shape = empty(self.table.name, self.schema)
        column, inside = span.partitioning.column_of(shape), span.contains(shape)
        if column.name not in self.schema.names:
            return self.rows().filter(inside)
        field, overlaps = self.schema.field(column.name), span.overlap_test(column.type)
        known = {path: self.manifest.statistics_of(file, field) for path, file in files.items()}
        near = {path: files[path] for path, one in known.items() if one.nulls != files[path].rows and overlaps(one)}
        if column.name in self.partition_columns and not span.is_open_ended:
            near = {path: file for path, file in near.items() if span.encloses(known[path], column.type)}
        if all(span.encloses(known[path], column.type) for path in near):
            return self._read(near, sql.select(source=self._origin, where=inside))
        return self._read(near).filter(inside)

    def newest_rows(self, most: int) -> Relation | None:
        files = sorted(self.manifest.files.items(), key=lambda pair: pair[1].modified, reverse=True)
        totals = list(accumulate((file.rows for _, file in files), initial=0))
        if totals[-1] <= most:
            return None
        return self._read(dict(pair for pair, before in zip(files, totals, strict=False) if before < most))

    def _at(self, checkpoint: str) -> Manifest | None:
        history_id, _, number = checkpoint.rpartition(":")
        return self.history.before(self.manifest, int(number)) if history_id == self.manifest.id else None

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        then = self._at(checkpoint)
        gone = {path: file for path, file in then.only_in(self.manifest).items() if file.rows} if then else {}
        shrunk = _partitions_of(gone, then, table) if then else None
        if then is None or shrunk is None:
            return Changes(self.rows(), everything=True, note="what changed is not known, so every row was read")
        new, removed = self.manifest.only_in(then), sum(file.rows for file in gone.values())
        lost = self._blank(removed) if removed else None
        return Changes(self._read(new), lost, shrunk, note=self._lacking(new), blank=True)

    def _blank(self, count: int) -> Relation:
        """Return rows of NULLs that stand for deleted rows, of which only the number is known."""
        numbers = exp.Table(this=sql.call("range", sql.literal(count)))
        return Relation(self.table.name, sql.select(source=numbers), pa.schema([])).project(self.schema)

    def _lacking(self, files: Files) -> str | None:
        """Return a note of the columns that a new file lacks, if one does."""
        for path, file in {file.shape: (path, file) for path, file in files.items() if file.rows}.values():
            own = self.manifest.schema_of(file)
            if missing := [name for name in self.schema.names if name not in file.values and not find_field(own, name)]:
                return f"{path} has no column {listing(missing, 5)}, so its rows have NULL there"
        return None

    def loads(self, since: str | None = None) -> list[Load]:
        then = self._at(since) if since else None
        files = self.manifest.only_in(then) if then else self.manifest.files
        replaces = bool(then and then.files) and len(files) == len(self.manifest.files)
        # The files of one minute are one load.
        rows, times = Counter[datetime](), {}
        for file in sorted((one for one in files.values() if one.rows), key=lambda one: one.modified):
            minute = file.modified.replace(second=0, microsecond=0)
            rows[minute], times[minute] = rows[minute] + file.rows, file.modified
        if replaces and rows:
            return [Load(max(times.values()), rows.total(), replaces=True)]
        return [Load(times[minute], count) for minute, count in rows.items()]

    def commit_times(self) -> list[datetime]:
        return [load.at for load in self.loads()]

    def written_by(self, batch_id: str) -> Relation:
        raise DataError(f"{self.table.name} is a folder of files now, and batch {batch_id} was not written to it")

    def file_history(self, sought: Sought, batch_ids: Iterable[str]) -> FileHistory | None:
        return None

    def foreign_commits_since(self, version: str, own: Container[str]) -> int:
        return int(version != self.version)


def _partitions_of(files: Files, manifest: Manifest, table: TableSpec) -> list[Partition] | None:
    """Return the partitions in which a version's files had rows, or None if that was not recorded."""
    if (by := table.partition_by) is None or not files:
        return []
    column = find_field(manifest.arrow_schema, by.column)
    if column and column.name in manifest.folder_columns and is_moment(column.type):
        values: set[date | None] = {folder_value(file.values[column.name], column.type) for file in files.values()}
        return sorted({Partition.containing(value, by.grain, table.zone) for value in values if value})
    if manifest.layout != layout_key(by, table.zone):
        return None
    return sorted({Partition.from_key(key, table.zone) for file in files.values() for key in file.partitions})
