"""Lists and reads the files of a Delta table at one version."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.errors import UnsupportedTableError
from dq_assets.model.queries.relation import ColumnStatistics, Relation, empty
from dq_assets.tables.base import MIN_FILES_TO_PRUNE, Span, at_version, may_overlap
from dq_assets.tables.delta.files import DataFile, FileLayout
from dq_assets.tables.delta.log import FileAction, Log, LogCommit, file_key
from dq_assets.tables.delta.statistics import LogStatistics, logged, recorded
from dq_assets.tables.delta.storage import Storage, file_location
from dq_assets.tables.delta.vectors import kept_rows

# Each is a file to fetch, and a rhythm is learned from fewer.
REMEMBERED_COMMITS = 500
_READABLE_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
# Writers turn these on for whole tables, but they bear only on the parts of a schema that pass the test.
_OF_COLUMNS: dict[str, Callable[[Any], bool]] = {
    "variantType": lambda part: part == "variant",
    "variantShredding": lambda part: part == "variant",
    "typeWidening": lambda part: isinstance(part, dict) and "delta.typeChanges" in part.get("metadata", {}),
}


class DeltaSnapshot:
    def __init__(self, name: str, storage: Storage, location: str, number: int | None = None) -> None:
        self.name, self._storage, self._location = name, storage, location
        self._table = DeltaTable(location, number, storage.options)
        self.number, self.log = self._table.version(), Log(storage, location)
        metadata = self._table.metadata()
        self.version, self._id = str(self.number), str(metadata.id)
        self.checkpoint = f"{self._id}:{self.number}"
        self.properties: Mapping[str, str] = metadata.configuration
        self.partition_columns = list(metadata.partition_columns)
        self._mapping = self.properties.get("delta.columnMapping.mode", "none").lower()
        fields = pa.schema(self._table.schema().to_arrow())
        self.layout = FileLayout(name, storage, fields, self.partition_columns, self._mapping, self._sizes)
        self.schema = self.layout.schema
        self._logged: dict[str, dict[str, ColumnStatistics]] = {}

    def earlier(self, number: int) -> "DeltaSnapshot | None":
        """Return the table at an earlier version, or None if the log no longer has that version."""
        try:
            return DeltaSnapshot(self.name, self._storage, self._location, number)
        except DeltaError:
            return None

    def is_same_table(self, other: "DeltaSnapshot") -> bool:
        return (self._id, self._location) == (other._id, other._location)

    def require_readable(self) -> None:
        features = self._table.protocol().reader_features
        unknown = _unreadable_features(features, json.loads(self._table.schema().to_json())) if features else []
        if self._mapping not in ("none", "name", "id"):
            unknown.append(f"column mapping by {self._mapping}")
        if unknown:
            raise UnsupportedTableError(
                f"{self.name} uses Delta's {', '.join(unknown)}, which cannot be read here; "
                "watch it through a trino or spark source, or leave it out with exclude in dq.yaml"
            )

    @cached_property
    def _actions(self) -> pa.Table:
        self.require_readable()
        with self._storage.errors(self.name):
            return pa.table(self._table.get_add_actions())

    @cached_property
    def files(self) -> dict[str, DataFile]:
        """Return the version's data files, by the keys that the log's commits give them."""
        actions = self._actions
        if not len(actions):
            return {}
        values = {
            stored: recorded(actions, "partition", column.name)
            for stored, column in self.layout.partition_fields.items()
        }
        has_vectors = "deletion_vector" in actions.column_names
        vectors = actions["deletion_vector"].to_pylist() if has_vectors else [None] * len(actions)
        paths, counts = actions["path"].to_pylist(), actions["num_records"].to_pylist()
        files = {}
        for position, (path, rows, vector) in enumerate(zip(paths, counts, vectors, strict=True)):
            location = file_location(self._location, path)
            partition = {name: column[position] for name, column in values.items()}
            kept = partial(kept_rows, self._storage, self._location, vector, rows) if vector else None
            files[file_key(path, vector)] = DataFile(location, partition, rows, kept)
        return files

    def _sizes(self) -> dict[str, int]:
        if not self.files:
            return {}
        locations = (file_location(self._location, path) for path in self._actions["path"].to_pylist())
        return dict(zip(locations, self._actions["size_bytes"].to_pylist(), strict=True))

    def compacted(self, action: FileAction) -> DataFile:
        """Return a file that an earlier commit added and that this version no longer lists."""
        fields = self.layout.partition_fields
        values = {name: _partition_value(action.partition.get(name), one.type) for name, one in fields.items()}
        return DataFile(file_location(self._location, action.path), values, action.rows)

    def can_read(self, files: Iterable[DataFile]) -> bool:
        listed = {file.location for file in self.files.values()}
        return all(file.location in listed or self._storage.exists(file.location) for file in files)

    def _statistics_of(self, file: DataFile, column: str) -> ColumnStatistics:
        if column not in self._logged:
            files = list(self.files.values())
            known = logged(self._actions, files, self.layout, column)
            self._logged[column] = {one.location: its for one, its in zip(files, known, strict=True)}
        return self._logged[column].get(file.location, ColumnStatistics())

    def bounds_of(self, file: DataFile, column: str) -> ColumnStatistics:
        """Return bounds that hold all the column's values, though the log rounds some and cuts text short."""
        known = self._statistics_of(file, column)
        if isinstance(known.max, str):
            return replace(known, max=known.max + chr(sys.maxunicode))
        return LogStatistics([file], self.layout, self._statistics_of).parts(column)[0][1]

    @property
    def origin(self) -> exp.Expr:
        return at_version(self.name, self.number)

    def read(self, files: Iterable[DataFile], origin: exp.Expr | None = None) -> Relation:
        chosen = list(files)
        rows = self.layout.read(chosen, origin or self.origin)
        exact = all(file.rows is not None and file.kept is None for file in chosen)

        def prune(name: str, low: Any, high: Any) -> Relation:
            return self.read((file for file in chosen if may_overlap(self.bounds_of(file, name), low, high)), origin)

        statistics = LogStatistics(chosen, self.layout, self._statistics_of) if exact else None
        return replace(rows, statistics=statistics, prune=prune if len(chosen) >= MIN_FILES_TO_PRUNE else None)

    def rows(self, span: Span | None = None) -> Relation:
        if span is None:
            return self.read(self.files.values())
        if not span.partitions:
            return self.read([])
        shape = empty(self.name, self.schema)
        column, inside = span.partitioning.column_of(shape), span.contains(shape)
        if column.name not in self.schema.names:
            return self.rows().filter(inside)
        overlaps = span.overlap_test(column.type)
        files = [file for file in self.files.values() if overlaps(self._statistics_of(file, column.name))]
        # Partitions begin on whole milliseconds, so the log's shortened timestamps fall in the right ones.
        if all(span.encloses(self._statistics_of(file, column.name), column.type) for file in files):
            return self.read(files, sql.select(source=self.origin, where=inside))
        return self.read(files).filter(inside)

    def number_of(self, checkpoint: str) -> int | None:
        """Return a checkpoint's version number, or None if it is from another table that had this name."""
        table_id, _, number = checkpoint.rpartition(":")
        return int(number) if table_id == self._id and int(number) <= self.number else None

    def commits(self, versions: Sequence[int]) -> list[LogCommit]:
        """Return the commits of the last versions up to this one, oldest first.

        Spark logs a dynamic partition overwrite just as it logs a reload, so only the files that outlive it tell.
        """
        commits = self.log.commits(versions)
        if not any(commit.replaces for commit in commits):
            return commits
        live, found = set(self.files), []
        for commit in reversed(commits):
            live.difference_update(commit.added)
            is_partial = live and any(file.partition for file in commit.added.values())
            found.append(replace(commit, replaces=False) if is_partial else commit)
            live.update(commit.removed)
        return found[::-1]

    def logged_commits(self, after: int | None = None) -> dict[int, LogCommit]:
        """Return, by version, the commits that the log still has after a version, or by default its latest ones."""
        with self._storage.errors(self.name):
            versions = [one for one in self.log.versions() if one <= self.number]
            wanted = versions[-REMEMBERED_COMMITS:] if after is None else [one for one in versions if one > after]
            return dict(zip(wanted, self.commits(wanted), strict=True))


def _partition_value(text: str | None, type_: pa.DataType) -> Any:
    if not text:  # the protocol reads empty text as NULL
        return None
    if pa.types.is_timestamp(type_):  # one without an offset is in UTC
        return pa.scalar(datetime.fromisoformat(text), type_).as_py()
    return pa.scalar(text).cast(type_).as_py()


def _unreadable_features(features: Iterable[str], schema: dict[str, Any]) -> list[str]:
    """Return the reader features that the table uses and we cannot read. `schema` is the log's JSON."""

    def is_used(feature: str) -> bool:
        test = _OF_COLUMNS.get(feature.removesuffix("-preview"))
        return test is None or any(map(test, _parts(schema)))

    return sorted(filter(is_used, set(features) - _READABLE_FEATURES))


def _parts(part: Any) -> Iterator[Any]:
    """Yield a type or a field, and every type and field inside it."""
    yield part
    if isinstance(part, dict):
        types = [part[key] for key in ("type", "elementType", "keyType", "valueType") if key in part]
        for inner in (*types, *part.get("fields", ())):
            yield from _parts(inner)
