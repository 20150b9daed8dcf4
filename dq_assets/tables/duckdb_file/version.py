"""A table as it was when it was opened. Rows are copied out on first use, and only if they are still the same."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.duckdb import STREAM_ROWS
from dq_assets.model import sql
from dq_assets.model.errors import TableMovedError, VersionGoneError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.relation import ColumnStatistics, Relation, Stream, empty, leaf
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, Load, Span
from dq_assets.tables.duckdb_file import commit
from dq_assets.tables.duckdb_file.content import Content, Digest, Layout, ask, entries, shape_of, use_zone
from dq_assets.tables.duckdb_file.database import Connection, Database
from dq_assets.tables.duckdb_file.memory import Memory

# Each copy takes the file's lock again, so after this many the table is copied once, whole.
MAX_COPIES = 4
_PROPERTY = re.compile(r"""(?<![\w.])((?:dq\.\w+)|owner|tier|domain)\s*[=:]\s*["']?([^\s,;"']*[^\s,;"'.])""", re.I)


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
class FileVersion:
    name: str
    content: Content
    layout: Layout
    file_stamp: str
    database: Database
    memory: Memory
    _copies: dict[tuple[Partition, ...] | None, Relation] = field(default_factory=dict, init=False, repr=False)

    @property
    def version(self) -> str:
        return self.content.version

    @property
    def bookmark(self) -> str:
        return self.version

    @property
    def schema(self) -> pa.Schema:
        return self.content.arrow_schema

    @property
    def partitioning(self) -> None:
        return None

    @property
    def partition_columns(self) -> list[str]:
        return []

    @property
    def properties(self) -> Mapping[str, str]:
        comment = self.content.entry.comment or ""
        return {"comment": comment, **dict(_PROPERTY.findall(comment))}

    def require_readable(self) -> None:
        """Whatever could be opened has been read once already."""

    @property
    def _origin(self) -> exp.Expr:
        table = sql.table(self.name)
        table.set("when", exp.HistoricalData(this="AT", kind="VERSION", expression=sql.literal(int(self.version))))
        return table

    def rows(self, span: Span | None = None) -> Relation:
        if span is None:
            if None not in self._copies:
                self._copies[None] = self._copy(self.content.rows(), self.content.total, self._origin)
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

    def _copy(self, rows: Relation, expected: Digest, origin: exp.Expr) -> Relation:
        def batches() -> Iterator[pa.RecordBatch]:
            with self.database.connect(self.name) as connection:
                self._require(connection, rows, expected)
                for batch in ask(connection, rows.select()).to_arrow_reader(STREAM_ROWS):
                    yield batch.cast(self.schema)

        stream = Stream(origin, self.schema, batches if expected.rows else tuple)
        return Relation(self.name, leaf(stream), self.schema, _RowCount(expected.rows))

    def _begin(
        self, connection: Connection, rows: Relation, expected: Digest, *, unless_untouched: bool = False
    ) -> bool:
        """Start a transaction, and say whether the rows are the expected ones in it."""
        use_zone(connection, self.layout.zone)
        connection.begin()
        entry = entries(connection).get(self.content.entry.name.lower())
        if entry is None or shape_of(connection, entry).arrow_schema != self.schema:
            return False
        # A view may read other files.
        untouched = unless_untouched and not entry.is_view and self.database.stamp() == self.file_stamp
        return untouched or self.content.digest(connection, rows) == expected

    def _require(self, connection: Connection, rows: Relation, expected: Digest) -> None:
        if not self._begin(connection, rows, expected, unless_untouched=True):
            self.memory.amend(self.content.entry.name, file_stamp="")
            raise TableMovedError(f"{self.name} changed while it was being read; try again")

    def _last(self, expected: Digest) -> Relation | None:
        """The rows stored last, if they are exactly these."""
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
            return self._copy(rows, self.content.digest(connection, rows), self._origin)

    def changes_since(self, bookmark: str, table: TableSpec, engine: Engine) -> Changes:
        now, then = self.content, self.memory.content(self.content.entry.name, bookmark)
        if bookmark == self.bookmark:
            return Changes(empty(self.name, self.schema))
        if then is None or then.arrow_schema != self.schema:
            return Changes(self.rows(), everything=True, note="what changed is not known, so every row was read")
        if now.total.rows > then.total.rows and (appended := self._last(now.total - then.total)):
            return Changes(appended)
        changed = {key for key in {*now.parts, *then.parts} if now.parts.get(key) != then.parts.get(key)}
        if table.partition_by is None and not now.total.rows:
            return Changes(self.rows(), self._blank(then.total.rows))
        if table.partition_by is None or then.layout != now.layout or WHOLE in changed:
            return Changes(self.rows(), everything=True)
        partitions = {key: Partition.from_key(key, table.zone) for key in sorted(changed)}
        filled = [one for key, one in partitions.items() if key in now.parts]
        shrunk = [one for key, one in partitions.items() if key in then.parts]
        gone = sum(then.parts[key].rows for key in changed if key not in now.parts)
        return Changes(self.rows(Span(table.partition_by, filled)), self._blank(gone) if gone else None, shrunk)

    def _blank(self, count: int) -> Relation:
        """Stands for rows that are gone, of which only the number is known."""
        numbers = exp.Table(this=sql.call("range", sql.literal(count)))
        return Relation(self.name, sql.select(source=numbers), pa.schema([])).project(self.schema)

    def loads(self, since: str | None = None) -> list[Load]:
        return []

    def commit_times(self) -> list[datetime]:
        return list(self.memory.sighting(self.content.entry.name).times)

    def _commit(self, batch_id: str) -> commit.Commit | None:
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

    def foreign_commits_since(self, version: str) -> int:
        return int(version != self.version)
