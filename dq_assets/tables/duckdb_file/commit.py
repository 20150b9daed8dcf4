"""Commits a batch to a DuckDB file, in one transaction that also records the batch's id."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.batch_sizes import write_parquet
from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, sql_type
from dq_assets.model.errors import CommitConflictError, DataError
from dq_assets.model.names import TableName
from dq_assets.model.queries.relation import Relation
from dq_assets.tables.base import KeyedCommit, TableVersion, Write
from dq_assets.tables.duckdb_file.database import Connection
from dq_assets.tables.duckdb_file.queries import OWN_SCHEMA, ask, digest, entries, measure, run
from dq_assets.tables.sql.content import CatalogEntry, Content, Digest, PartitionScheme

_LOG, _KEYS = "commits", "idempotency_keys"
_KEY_COLUMNS = pa.schema([(name, pa.string()) for name in ("table_name", "key", "batch_id", "version", "added_rows")])
_LOG_COLUMNS = pa.schema(
    [(name, pa.string()) for name in ("table_name", "batch_id", "version", "added_rows", "added_hashes")]
)


@dataclass(frozen=True)
class RecordedCommit:
    version: str
    added: Digest


@dataclass(frozen=True)
class SpooledRows:
    """A write's rows, saved to disk before the file is locked because computing them may read the file."""

    new: Relation
    # Of a merge: the rows that make way.
    matched: Relation | None


def stage(write: Write, base: TableVersion | None, engine: Engine, folder: Path) -> SpooledRows:
    matched = None
    if base and write.removal and write.removal.matching:
        matched = _spooled(write.removal.removed(base.rows()), engine, folder / "matched")
    return SpooledRows(_spooled(write.rows.project(write.schema), engine, folder / "new"), matched)


def _spooled(rows: Relation, engine: Engine, path: Path) -> Relation:
    batches = (batch.cast(rows.schema) for batch in engine.stream(rows.select()))
    write_parquet(str(path), rows.schema, batches, compression="lz4")
    read = exp.Table(this=sql.call("read_parquet", sql.literal(str(path))))
    return Relation(path.name, read, rows.schema)


def apply(
    connection: Connection, name: str, base: str | None, write: Write, staged: SpooledRows, layout: PartitionScheme
) -> Content:
    """Commit the write to the table `name` and return its new content. Raises if `base` is no longer its version."""
    connection.begin()
    entry = entries(connection).get(TableName(name))
    if entry and entry.is_view:
        raise DataError(f"{name} is a view, which cannot be written; drop it, or publish under another name")
    before = measure(connection, entry, layout) if entry else None
    if (before.version if before else None) != base:
        raise CommitConflictError(f"{name} was changed by another writer; try again")
    entry = entry or _new_entry(connection, name)
    log, keys = _own(entry, _LOG), _own(entry, _KEYS)
    _create_schema(connection, log)
    if before is None:
        _create(connection, entry, write.schema)
    elif list(write.schema)[: len(before.arrow_schema)] == list(before.arrow_schema):
        for field in list(write.schema)[len(before.arrow_schema) :]:
            run(connection, exp.Alter(this=entry.tree, kind="TABLE", actions=[_column(field)]))
        _remove(connection, before, write, staged)
    else:
        _remove(connection, before, write, staged)
        _swap(connection, entry, before, write.schema)
    _insert(connection, entry, staged.new.select())
    after = measure(connection, entry, layout)
    added = digest(connection, after, staged.new)
    _create(connection, log, _LOG_COLUMNS)
    logged = (str(entry.key), write.batch_id, after.version, str(added.rows), str(added.hashes))
    _insert(connection, log, exp.select(*map(sql.literal, logged)))
    if write.key:
        _create(connection, keys, _KEY_COLUMNS)
        run(connection, exp.Delete(this=keys.tree, where=exp.Where(this=_row_of(entry, "key", write.key))))
        keyed = (str(entry.key), write.key, write.batch_id, after.version, str(added.rows))
        _insert(connection, keys, exp.select(*map(sql.literal, keyed)))
    connection.commit()
    return after


def find(connection: Connection, entry: CatalogEntry, batch_id: str) -> RecordedCommit | None:
    if (log := _own(entry, _LOG)).name not in entries(connection):
        return None
    wanted = _row_of(entry, "batch_id", batch_id)
    rows = ask(connection, sql.select(source=log.tree, where=wanted)).fetchall()
    return next(
        (RecordedCommit(version, Digest(rows=count, hashes=hashes)) for *_, version, count, hashes in rows), None
    )


def find_keyed(connection: Connection, entry: CatalogEntry, key: str) -> KeyedCommit | None:
    if (keys := _own(entry, _KEYS)).name not in entries(connection):
        return None
    rows = ask(connection, sql.select(source=keys.tree, where=_row_of(entry, "key", key))).fetchall()
    return next((KeyedCommit(key, batch_id, version, int(count)) for *_, batch_id, version, count in rows), None)


def _row_of(entry: CatalogEntry, column: str, value: str) -> exp.Expr:
    return sql.all_of(
        sql.compare(sql.column("table_name"), exp.EQ, sql.literal(str(entry.key))),
        sql.compare(sql.column(column), exp.EQ, sql.literal(value)),
    )


def _own(beside: CatalogEntry, table: str) -> CatalogEntry:
    return CatalogEntry(database=beside.database, namespace=OWN_SCHEMA, table=table)


def _new_entry(connection: Connection, name: str) -> CatalogEntry:
    namespace, _, table = name.rpartition(".")
    ((database,),) = connection.execute("SELECT current_database()").fetchall()
    if "." in namespace:
        raise DataError(f'{name} is not a name in the database "{database}"; write it as schema.table')
    entry = CatalogEntry(database=database, namespace=namespace or "main", table=table)
    _create_schema(connection, entry)
    return entry


def _create_schema(connection: Connection, entry: CatalogEntry) -> None:
    schema = exp.Table(db=sql.identifier(entry.namespace), catalog=sql.identifier(entry.database))
    run(connection, exp.Create(this=schema, kind="SCHEMA", exists=True))


def _column(field: pa.Field) -> exp.Expr:
    return exp.ColumnDef(this=sql.identifier(field.name), kind=sql_type(field.type))


def _create(connection: Connection, entry: CatalogEntry, schema: pa.Schema) -> None:
    columns = list(map(_column, schema))
    run(connection, exp.Create(this=exp.Schema(this=entry.tree, expressions=columns), kind="TABLE", exists=True))


def _insert(connection: Connection, entry: CatalogEntry, query: exp.Expr) -> None:
    run(connection, exp.Insert(this=entry.tree, expression=query))


def _remove(connection: Connection, before: Content, write: Write, staged: SpooledRows) -> None:
    if write.removal is None:
        return
    if staged.matched:
        # Equal rows match alike, so a row's values are enough to find it again.
        def whole_row(alias: str) -> list[exp.Expr]:
            return [sql.cast(sql.column(field.name, alias), sql_type(field.type)) for field in before.arrow_schema]

        pairs = zip(whole_row(before.entry.table), whole_row("_dq_matched"), strict=True)
        same = sql.all_of(*(sql.compare(stored, exp.NullSafeEQ, matched) for stored, matched in pairs))
        goes: exp.Expr = exp.Exists(this=sql.select(source=staged.matched.aliased("_dq_matched"), where=same))
    else:
        goes = write.removal.predicate(before.rows())
    run(connection, exp.Delete(this=before.entry.tree, where=exp.Where(this=goes)))


def _swap(connection: Connection, entry: CatalogEntry, before: Content, schema: pa.Schema) -> None:
    """Replace the table with one that has the new columns and the rows that remain."""
    staging = entry.model_copy(update={"table": f"_dq_staging_{entry.table}"})
    # A column that does not change keeps the file's own type, which may be more exact than ours.
    values = []
    for field in schema:
        old = find_field(before.arrow_schema, field.name)
        value = sql.column(old.name) if old else exp.Null()
        values.append(
            sql.named(value if old and old.type == field.type else sql.cast(value, sql_type(field.type)), field.name)
        )
    run(connection, exp.Create(this=staging.tree, kind="TABLE", expression=sql.select(*values, source=entry.tree)))
    run(connection, exp.Drop(tables=[entry.tree], kind="TABLE"))
    rename = exp.AlterRename(this=exp.Table(this=sql.identifier(entry.table)))
    run(connection, exp.Alter(this=staging.tree, kind="TABLE", actions=[rename]))
    if entry.comment:
        run(connection, exp.Comment(this=entry.tree, kind="TABLE", expression=sql.literal(entry.comment)))
