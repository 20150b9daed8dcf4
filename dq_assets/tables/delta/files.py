"""Reads a Delta table's data files as a relation, with the partition values and column names from the log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sqlglot import exp

from dq_assets.engines.remote.deletes import has_positions, remaining_rows
from dq_assets.engines.remote.files import RemoteFiles, RemoteParquet, at_once
from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, sql_type, storable, storable_schema
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import FILE_COLUMN, Frame, ParquetFiles, Relation, Stream, empty, leaf
from dq_assets.tables.base import local_path
from dq_assets.tables.delta.storage import Storage
from dq_assets.tables.intact import require_intact


@dataclass(frozen=True)
class DataFile:
    location: str
    # By the columns' stored names.
    partition: Mapping[str, Any]
    rows: int | None
    # Under a deletion vector, which rows are still there. Those past its end are.
    kept: Callable[[], pa.Array] | None = None

    def deleted(self) -> pa.ChunkedArray:
        """Return the numbers of the rows that its deletion vector removes."""
        numbers = [pc.indices_nonzero(pc.invert(self.kept())).cast(pa.int64())] if self.kept else []
        return pa.chunked_array(numbers, pa.int64())


@dataclass(frozen=True)
class FileLayout:
    """Says how one version's columns are stored in its files, and reads those files."""

    table: str
    storage: Storage
    # With the log's metadata on each field.
    fields: pa.Schema
    partition_columns: Sequence[str]
    # How columns are found in files: "none", by their physical "name", or by their "id".
    mapping: str
    # Gives the sizes of the version's files, by their locations.
    sizes: Callable[[], Mapping[str, int]]
    _footers: dict[str, frozenset[str] | None] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def schema(self) -> pa.Schema:
        return storable_schema(self.fields)

    def stored_name(self, column: pa.Field) -> str:
        is_mapped = self.mapping != "none"
        return str(column.metadata[b"delta.columnMapping.physicalName"].decode() if is_mapped else column.name)

    def _stored_field(self, stored: pa.Schema | pa.StructType, wanted: pa.Field) -> pa.Field | None:
        if self.mapping != "id":
            return find_field(stored, self.stored_name(wanted))
        by_id = {(one.metadata or {}).get(b"PARQUET:field_id"): one for one in stored}
        if list(by_id) == [None]:
            raise DataError(f"{self.table} maps its columns by id, but one of its files has no field ids")
        return by_id.get(wanted.metadata[b"delta.columnMapping.id"])

    def _is_found_by_name(self, footer: pa.Schema, column: pa.Field) -> bool:
        """Say whether reading by name, as an engine does, finds the column that the mapping gives."""
        if self.mapping != "id":
            return True
        by_name, by_id = find_field(footer, self.stored_name(column)), self._stored_field(footer, column)
        return "struct<" not in str(column.type) and (by_name and by_name.name) == (by_id and by_id.name)

    @cached_property
    def partition_fields(self) -> dict[str, pa.Field]:
        return {self.stored_name(one): one for one in self.fields if one.name in self.partition_columns}

    @cached_property
    def _remote(self) -> RemoteFiles:
        sized, lock = cache(lambda: Storage(self.storage.options, self.sizes())), Lock()

        def connect(location: str) -> pa.NativeFile:
            with lock:  # or each thread would set up a client of its own
                return sized().open(location)

        return RemoteFiles(connect, lambda location: self.storage.errors(f"{self.table}: {location}"))

    def _open(self, location: str) -> pa.NativeFile:
        return self.storage.open(location) if local_path(location) else self._remote.file(location).open()

    def _footer(self, location: str) -> pa.NativeFile:
        return self.storage.open(location) if local_path(location) else self._remote.file(location).footer()

    def read(self, files: Sequence[DataFile], origin: exp.Expr, *, with_file: bool = False) -> Relation:
        schema = self.schema.append(pa.field(FILE_COLUMN, pa.string())) if with_file else self.schema
        return self._read(files, origin, schema, remote=False).shown_as(origin)

    def _read(self, files: Sequence[DataFile], origin: exp.Expr, schema: pa.Schema, *, remote: bool) -> Relation:
        """Return the files' rows. An engine reads the local ones in place or, with `remote`, the others."""
        with_file = FILE_COLUMN in schema.names

        def is_direct(file: DataFile) -> bool:
            return remote != bool(local_path(file.location)) and self._plain_columns(file) is not None

        def batches() -> Iterator[pa.RecordBatch]:
            for file in indirect:
                for batch in self._batches(file):
                    yield batch.append_column(FILE_COLUMN, pa.repeat(file.location, len(batch))) if with_file else batch

        @cache
        def intact() -> None:  # the footers of the others have just been read
            with self.storage.errors(self.table):
                require_intact(self.table, dict.fromkeys(file.location for file in indirect), self._footer)

        @cache
        def in_parts() -> exp.Expr:  # put off, since most relations are pruned first, or never read
            intact()
            return self._read(indirect, origin, schema, remote=True).select()

        with self.storage.errors(self.table):
            direct = [file for file in files if is_direct(file)]
            indirect = [file for file in files if not is_direct(file)]
            parts = [self._in_place(direct, origin, schema)] if direct else []
            if indirect:
                stream = Stream(origin, schema, batches, require_intact=intact, release=self._remote.release)
                if not remote and not all(local_path(file.location) for file in indirect):
                    stream = replace(stream, in_parts=in_parts)
                parts.append(Relation(self.table, leaf(stream), schema))
            return reduce(Relation.union, parts or [empty(self.table, schema)])

    def _plain_columns(self, file: DataFile) -> frozenset[str] | None:
        """Return the file's stored column names, or None if an engine cannot read the file directly."""
        if file.kept and local_path(file.location):
            return None
        if file.location not in self._footers:
            with self._footer(file.location) as end:
                footer = pq.read_schema(end)
            found = [(one, find_field(footer, self.stored_name(one))) for one in self.fields]
            # Spark's INT96 timestamps have no zone, and an engine would take them for local time.
            plain = all(storable(one.type) == storable(stored.type) for one, stored in found if stored)
            plain = plain and all(self._is_found_by_name(footer, one) for one in self.fields)
            plain = plain and (bool(local_path(file.location)) or has_positions(footer.names))
            names = frozenset(self.stored_name(one) for one, stored in found if stored)
            self._footers[file.location] = names if plain else None
        return self._footers[file.location]

    def _in_place(self, files: Sequence[DataFile], origin: exp.Expr, schema: pa.Schema) -> Relation:
        with_file = FILE_COLUMN in schema.names
        present = frozenset().union(*(self._plain_columns(file) or () for file in files))
        paths, divided_by = [file.location for file in files], self.partition_fields
        size = sum(file.rows or 0 for file in files)
        source = ParquetFiles(origin, paths, None, with_file or bool(divided_by), rows=size)
        if local_path(paths[0]):
            stored = Relation("stored", leaf(source), self.schema)
        else:
            ranged = RemoteParquet.of(source, list(map(self._remote.file, paths)))
            stored = Relation("stored", remaining_rows(ranged, at_once(DataFile.deleted, files)), self.schema)

        def value(column: pa.Field) -> exp.Expr:
            name = self.stored_name(column)
            alias = "logged" if name in divided_by else "stored"
            found = sql.column(name, alias) if name in divided_by or name in present else exp.Null()
            return sql.named(sql.cast(found, sql_type(storable(column.type))), column.name)

        query = stored.select(*map(value, self.fields), *([sql.column(FILE_COLUMN, "stored")] if with_file else []))
        if divided_by:
            values = {
                name: pa.array([file.partition.get(name) for file in files], storable(column.type))
                for name, column in divided_by.items()
            }
            frame = pa.table({FILE_COLUMN: paths, **values})
            logged = Relation("logged", leaf(Frame(origin, frame)), frame.schema)
            same_file = sql.compare(sql.column(FILE_COLUMN, "stored"), exp.EQ, sql.column(FILE_COLUMN, "logged"))
            query = query.join(logged.aliased(), on=same_file, join_type="left")
        return Relation(self.table, query, schema)

    def _batches(self, file: DataFile) -> Iterator[pa.RecordBatch]:
        with self.storage.errors(self.table), self._open(file.location) as stream:
            kept, start = file.kept() if file.kept else None, 0
            parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=False)
            for stored in parquet.iter_batches(use_threads=False):
                rows = stored.to_struct_array()
                columns = [
                    pa.repeat(pa.scalar(file.partition.get(self.stored_name(one)), storable(one.type)), len(rows))
                    if one.name in self.partition_columns
                    else self._member(rows, one)
                    for one in self.fields
                ]
                batch = pa.record_batch(columns, schema=self.schema)
                if kept is not None:
                    mask = kept[start : start + len(rows)]
                    batch = batch.filter(pa.concat_arrays([mask, pa.repeat(True, len(rows) - len(mask))]))
                start += len(rows)
                yield batch

    def _member(self, parent: pa.StructArray, wanted: pa.Field) -> pa.Array:
        stored = self._stored_field(parent.type, wanted)
        if stored is None:
            return pa.nulls(len(parent), storable(wanted.type))
        return self._as_type(pc.struct_field(parent, [parent.type.get_field_index(stored.name)]), wanted.type)

    def _as_type(self, values: pa.Array, type_: pa.DataType) -> pa.Array:
        """Cast the values, finding the members of structs by their stored names."""
        if "struct<" not in str(type_):
            return values.cast(storable(type_))
        nulls = values.is_null()
        if pa.types.is_struct(type_):
            members = [self._member(values, member) for member in type_]
            return pa.StructArray.from_arrays(members, fields=list(storable(type_)), mask=nulls)
        offsets = pa.array(values.offsets.to_numpy(), pa.int32())
        if pa.types.is_map(type_):
            keys, items = self._as_type(values.keys, type_.key_type), self._as_type(values.items, type_.item_type)
            return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
        return pa.ListArray.from_arrays(offsets, self._as_type(values.values, type_.value_type), mask=nulls)
