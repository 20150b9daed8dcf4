"""Presents a DuckDB table as it was when opened. Rows are copied out on first use, if they are still the same."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import MAXYEAR, MINYEAR, date
from functools import cache, partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.batch_sizes import BATCH_ROWS
from dq_assets.model import sql
from dq_assets.model.errors import TableMovedError, VersionGoneError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.relation import ColumnStatistics, Relation, Stream, has_exact_bounds, leaf
from dq_assets.tables.base import KeyedCommit, Span
from dq_assets.tables.duckdb_file import commit
from dq_assets.tables.duckdb_file.database import Connection, DatabaseFile
from dq_assets.tables.duckdb_file.queries import ask, digest, entries, shape_of, use_zone
from dq_assets.tables.sql.by_content import ContentVersion
from dq_assets.tables.sql.content import Digest, PartitionScheme

# Each copy takes the file's lock again, so after this many the table is copied once, whole.
MAX_COPIES = 4
MIN_ROWS_TO_PRUNE = 100_000


def no_history(what: str) -> VersionGoneError:
    return VersionGoneError(
        f"{what}: a DuckDB file keeps only a table's present rows, so earlier ones cannot be read or rolled back to; "
        "publish or build them again"
    )


@dataclass(frozen=True)
class _RowCount:
    rows: int

    def column(self, name: str) -> ColumnStatistics:
        return ColumnStatistics()

    def parts(self, name: str) -> list[tuple[int, ColumnStatistics]]:
        return [(self.rows, ColumnStatistics())]


@dataclass(frozen=True)
class FileVersion(ContentVersion):
    layout: PartitionScheme
    file_token: str
    database: DatabaseFile
    _copies: dict[tuple[Partition, ...] | None, Relation] = field(default_factory=dict, init=False, repr=False)

    def rows(self, span: Span | None = None) -> Relation:
        if span is None:
            if None not in self._copies:
                whole = self._copy(self.content.rows(), self.content.total, self._origin)
                is_large = self.content.total.rows >= MIN_ROWS_TO_PRUNE and not self.content.entry.is_view
                self._copies[None] = replace(whole, prune=cache(self._near)) if is_large else whole
            return self._copies[None]
        key, inside = tuple(span.partitions), span.contains(self.content.rows())
        if key not in self._copies:
            divided = span.partitioning == self.layout.by and set(self.content.parts) != {WHOLE}
            if not divided or len(self._copies) >= MAX_COPIES:
                return self.rows().filter(inside)
            expected = sum((self.content.parts.get(one.key, Digest()) for one in set(key)), Digest())
            origin = sql.select(source=self._origin, where=inside)
            self._copies[key] = self._copy(self.content.rows().filter(inside), expected, origin)
        return self._copies[key]

    def _near(self, name: str, low: Any, high: Any) -> Relation:
        """Return only the rows in a range of keys, so that fewer are copied out."""
        rows = self.content.rows()
        column = rows.column(name)
        if not has_exact_bounds(column.type):  # the file may order text by a collation of its own
            return self.rows()
        # Python's first and last dates stand for an open end, and DuckDB has dates beyond them.
        ends = (
            sql.compare(column.sql, op, sql.literal(end))
            for op, end, last_year in ((exp.GTE, low, MINYEAR), (exp.LTE, high, MAXYEAR))
            if not (isinstance(end, date) and end.year == last_year)
        )
        batches = partial(self._batches, rows, self.content.total, sql.all_of(*ends))
        return Relation(self.name, leaf(Stream(self._origin, self.schema, batches)), self.schema)

    def _batches(self, rows: Relation, expected: Digest, where: exp.Expr | None = None) -> Iterator[pa.RecordBatch]:
        with self.database.connect(self.name) as connection:
            self._require(connection, rows, expected)
            for batch in ask(connection, rows.select(where=where)).to_arrow_reader(BATCH_ROWS):
                yield batch.cast(self.schema)

    def _copy(self, rows: Relation, expected: Digest, origin: exp.Expr) -> Relation:
        stream = Stream(origin, self.schema, partial(self._batches, rows, expected) if expected.rows else tuple)
        return Relation(self.name, leaf(stream), self.schema, _RowCount(expected.rows))

    def _begin(
        self, connection: Connection, rows: Relation, expected: Digest, *, unless_untouched: bool = False
    ) -> bool:
        """Start a transaction, and say whether the rows are the expected ones in it."""
        use_zone(connection, self.layout.zone)
        connection.begin()
        entry = entries(connection).get(self.content.entry.key)
        if entry is None or shape_of(connection, entry).arrow_schema != self.schema:
            return False
        # A view may read other files.
        untouched = unless_untouched and not entry.is_view and self.database.change_token() == self.file_token
        return untouched or digest(connection, self.content, rows) == expected

    def _require(self, connection: Connection, rows: Relation, expected: Digest) -> None:
        if not self._begin(connection, rows, expected, unless_untouched=True):
            self.observations.amend(self.content.entry.name, file_token="")
            raise TableMovedError(f"{self.name} changed while it was being read; try again")

    def _last(self, expected: Digest) -> Relation | None:
        if not self.content.has_positions:
            return None
        rows = self.content.rows(last=expected.rows)
        with self.database.connect(self.name) as connection:
            return self._copy(rows, expected, self._origin) if self._begin(connection, rows, expected) else None

    def newest_rows(self, most: int) -> Relation | None:
        if self.content.total.rows <= most or not self.content.has_positions:
            return None
        rows = self.content.rows(last=most)
        with self.database.connect(self.name) as connection:
            self._require(connection, self.content.rows(), self.content.total)
            return self._copy(rows, digest(connection, self.content, rows), self._origin)

    def _commit(self, batch_id: str) -> commit.RecordedCommit | None:
        with self.database.connect(self.name) as connection:
            return commit.find(connection, self.content.entry, batch_id)

    def written_by(self, batch_id: str) -> Relation:
        made = self._commit(batch_id)
        if rows := made and self._last(made.added):
            return rows
        raise no_history(f"the rows of batch {batch_id} cannot be told from others in {self.name}")

    def commit_of(self, batch_id: str) -> str | None:
        made = self._commit(batch_id)
        return made.version if made else None

    def keyed_commit(self, key: str) -> KeyedCommit | None:
        with self.database.connect(self.name) as connection:
            return commit.find_keyed(connection, self.content.entry, key)
