"""Opens files and frames as relations. Parquet is read where it lies, and text is parsed once into scratch space."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

import pyarrow as pa

from dq_assets.checks.tables.schema import Schema
from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine, EngineChoice, is_embedded
from dq_assets.model import sql
from dq_assets.model.columns.declared import DeclaredType
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import FILE_COLUMN, Relation, Stream, leaf
from dq_assets.model.selection import columns_in
from dq_assets.model.table import Rule, TableSpec
from dq_assets.tables.files.buckets import find_objects, is_url
from dq_assets.tables.files.code_columns import code_columns, number_columns
from dq_assets.tables.files.folder_columns import with_folder_columns
from dq_assets.tables.files.folders import CSV, PARQUET, DataFiles, find_files
from dq_assets.tables.files.frames import is_spark, is_stream, open_frame, open_spark_frame, open_stream
from dq_assets.tables.files.parquet_files import ParquetReader
from dq_assets.tables.files.text_types import AS_TYPED, Declaration, Declarations, Misfit, with_types


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def declared_types(rules: Iterable[Rule]) -> dict[str, DeclaredType]:
    """Return the types that the schema rules declare, by column name in lower case."""
    schemas = [rule.check for rule in rules if isinstance(rule.check, Schema)]
    return {name.lower(): type_ for schema in schemas for name, type_ in schema.declared().items()}


def declared_schema(table: TableSpec) -> pa.Schema | None:
    """Return the declared schema, or None if no rule names a column. A column with no single type has type null."""
    names = {
        name.lower(): name for rule in table.rules if isinstance(rule.check, Schema) for name in rule.check.columns
    }
    types = {name: declared.arrow for name, declared in declared_types(table.rules).items() if declared.arrow}
    return pa.schema([(name, types.get(key, pa.null())) for key, name in names.items()]) if names else None


def declarations(rules: Sequence[Rule]) -> dict[str, Declaration]:
    """Return the type in which these rules need each column of a text file to be read."""
    spelled = [name for rule in rules if rule.check.judges_spelling for name in rule.check.column_names()]
    return {**{name.lower(): AS_TYPED for name in spelled}, **declared_types(rules)}


def _refuse(misfit: Misfit) -> None:
    raise DataError(f"{misfit.message}; correct the value, or declare another type in a schema rule")


def open_data(
    name: str,
    data: Any,
    engine: Engine,
    declared: Declarations | None = None,
    on_misfit: Callable[[Misfit], None] = _refuse,
    zone: tzinfo = UTC,
    table: TableSpec | None = None,
    keys: Iterable[str] = (),
    *,
    to_publish: bool = False,
) -> Relation:
    """Open a path, a folder, a glob, a URL or a frame as a relation. Text files are read as the `declared` types.

    If the `table` has columns under `pii:`, a CSV's first row counts as a header only if it names a known column.
    `keys` are the columns in which other tables' rules look up their keys. With `to_publish`, a file is refused if
    an engine cannot read all its values exactly.
    """
    if is_spark(data):
        return open_spark_frame(name, data, engine)
    if is_stream(data) and is_embedded(engine):
        return open_stream(name, data, engine)
    if not is_path(data):
        return open_frame(name, data)
    in_bucket = is_url(data) and not to_publish
    files = find_objects(name, data, engine.limits) if in_bucket else find_files(name, Path(data).expanduser())
    types = declared or {}
    parquet = ParquetReader(name, files) if files.format == PARQUET else None
    if parquet and to_publish:
        parquet.require_exact()
    if parquet and parquet.alike and not files.partitions:
        return parquet.rows(engine)

    def parsed(parser: Engine) -> Relation:
        rows, misfits = (parquet.rows(parser), []) if parquet else read_text(name, files, types, table, keys, parser)
        if files.partitions:
            rows, in_names = with_folder_columns(rows, files, types, number_columns(table), parser)
            rows, misfits = rows.shown_as(parquet.origin) if parquet else rows, misfits + in_names
        for misfit in misfits:
            on_misfit(misfit)
        return rows

    if is_embedded(engine):
        return parsed(engine)
    # One parser for every engine, so that a file means the same on each.
    with open_engine(EngineChoice(limits=engine.limits), zone) as parser:
        rows = parsed(parser)
        handed = Stream(rows.select(), parser.describe(rows.select()), lambda: parser.stream(rows.select()))
        return replace(engine.materialize(name, sql.select(source=leaf(handed))), schema=rows.schema)


def read_text(
    name: str, files: DataFiles, declared: Declarations, table: TableSpec | None, keys: Iterable[str], engine: Engine
) -> tuple[Relation, list[Misfit]]:
    """Parse CSV or JSON Lines files, and return their typed rows with the columns that do not fit as declared."""
    # Imported here, so that checking Parquet starts sooner.
    from dq_assets.tables.files.csv_files import read_csv
    from dq_assets.tables.files.json_files import read_json

    with_file, written = bool(files.partitions), declared_types(table.rules if table else ())
    if files.format == CSV:
        expected = _known_columns(table, declared) if table and table.pii else ()
        named = _known_columns(table, written) if table else ()
        text = read_csv(name, files.paths, engine, expected, named, with_file=with_file)
    else:
        text = read_json(name, files.paths, engine, with_file=with_file)
    if table and any(rule.has_pattern for rule in table.rules):
        table = replace(table, rules=tuple(_by_name(table.rules, text.rows.schema)))
        declared = {**declarations(table.rules), **declared}
    codes = {column: use for column, use in code_columns(table, keys).items() if column not in written}
    if files.format != CSV:  # JSON itself says which values are numbers
        codes = {column: use for column, use in codes.items() if column in map(str.lower, text.quoted)}
    return with_types(text, {**declared, FILE_COLUMN: pa.string()}, engine, codes)


def _by_name(rules: Iterable[Rule], schema: pa.Schema) -> Iterator[Rule]:
    """Yield the rules, with one for each column in place of a pattern. Those that need the types are left out."""
    for rule in rules:
        if not rule.has_pattern:
            yield rule
        elif not rule.column_filter.types:
            yield from (replace(rule, check=rule.check.on_columns((name,))) for name in columns_in(rule, schema))


def _known_columns(table: TableSpec, declared: Declarations) -> list[str]:
    named = [name for rule in table.rules for name in (*rule.check.column_names(), *rule.by)]
    in_sql = [name for rule in table.rules for written in rule.check.user_sql() for name in written.column_names()]
    in_sql += [name for rule in table.rules if rule.where for name in rule.where.column_names()]
    partition = [table.partition_by.column] if table.partition_by else []
    return list(dict.fromkeys([*table.pii, *named, *in_sql, *partition, *table.unmasked, *declared]))
