"""Rows that an engine can read, described but not loaded."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from typing import Any, Protocol, Self

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import OPEN_NUMBER, find_field, is_exact_number, sql_type, storable
from dq_assets.model.errors import DataError, suggestion
from dq_assets.model.queries.nested import as_entries, cast_by_name, from_entries, has_map

FILE_COLUMN = "_dq_file"
POSITION_COLUMN = "_dq_position"
# Marks an EXCEPT ALL or INTERSECT ALL of rows with nested values, and gives the names of their columns.
NESTED_ROWS = "nested_rows"
_numbers = count(1)


@dataclass(frozen=True)
class ColumnStatistics:
    """What file metadata says about a column. The NULL count and the bounds are exact, or else None."""

    nulls: int | None = None
    min: Any = None
    max: Any = None
    # Of numbers whose bounds leave NaN out or are rounded. They settle nothing, but can point to bad rows.
    rough_bounds: tuple[Any, ...] = field(default=(), compare=False)


def has_exact_bounds(type_: pa.DataType) -> bool:
    """Return whether file statistics give exact bounds for the type. Those of text, floats and nanoseconds are not."""
    if pa.types.is_timestamp(type_):
        return bool(type_.unit != "ns")
    return is_exact_number(type_) or bool(pa.types.is_date32(type_))


def combined(parts: Iterable[tuple[int, ColumnStatistics]]) -> ColumnStatistics:
    """Return one column's statistics over many files, from each file's row count and statistics."""
    filled = [(rows, part) for rows, part in parts if rows]
    counted = [part.nulls for _, part in filled if part.nulls is not None]
    nulls = sum(counted) if len(counted) == len(filled) else None
    valued = [part for rows, part in filled if part.nulls != rows]
    if not valued or any(part.min is None or part.max is None for part in valued):
        rough = [bound for part in valued for bound in part.rough_bounds if bound is not None and not math.isnan(bound)]
        return ColumnStatistics(nulls, rough_bounds=(min(rough), max(rough)) if rough else ())
    return ColumnStatistics(nulls, min(part.min for part in valued), max(part.max for part in valued))


class Statistics(Protocol):
    @property
    def rows(self) -> int: ...

    def column(self, name: str) -> ColumnStatistics: ...

    def parts(self, name: str) -> list[tuple[int, ColumnStatistics]]:
        """Return the row count and the column's statistics for each file or row group."""


class Attachment:
    """Something that a SQL tree refers to and an engine must set up first. Copies of a tree share it."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def attach_to(self, node: exp.Expr) -> exp.Expr:
        node.meta["attachment"] = self
        return node


def attachment(node: exp.Expr) -> Attachment | None:
    found: Attachment | None = node.meta_get("attachment")
    return found


def fresh_name() -> str:
    return f"_dq_{next(_numbers)}"


@dataclass(frozen=True)
class RemoteTable:
    """A table as a query server knows it, so that queries can be pushed down to that server."""

    server: str
    catalog: str
    namespace: str
    table: str
    schema: pa.Schema
    # One for each column of the schema.
    values: Sequence[exp.Expr]
    snapshot: int | None = None
    # None stands for all of them.
    files: Sequence[str] | None = None


@dataclass(frozen=True, eq=False)
class Input(Attachment):
    """A source of rows, such as files or a frame, that stands as a leaf in a SQL tree."""

    # How a person would name these rows in a query of their own.
    origin: exp.Expr
    # For an engine that can read the table itself. Finding out may cost a request to the catalog.
    remote: Callable[[], RemoteTable | None] | None = field(default=None, kw_only=True)
    # Raises DataError if one of its files is missing or cut short, which statistics would not show.
    require_intact: Callable[[], object] | None = field(default=None, kw_only=True)

    @cached_property
    def written(self) -> exp.Expr:
        return as_written(self.origin)


@dataclass(frozen=True)
class Numbering:
    """Asks DuckDB for POSITION_COLUMN, which counts each file's rows from that file's start."""

    starts: Sequence[int]
    # The positions of the only rows to read, in order, or None for all.
    only: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class ParquetFiles(Input):
    paths: Sequence[str]
    # Columns are then matched by the field ids in this schema, which survive renames, and not by name.
    field_ids: pa.Schema | None = None
    with_file_column: bool = False
    # Whether all are known to have one schema.
    alike: bool = False
    # How many rows they hold, where that is known.
    rows: int = 0
    # Gives the same rows in another way, if the footers show that DuckDB would misread the files.
    substitute: Callable[[], "Stream | None"] | None = None
    numbering: Numbering | None = None


@dataclass(frozen=True, eq=False)
class Frame(Input):
    table: pa.Table


@dataclass(frozen=True, eq=False)
class SparkFrame(Input):
    frame: Any


@dataclass(frozen=True, eq=False)
class Stream(Input):
    """Rows that the engine cannot reach by itself."""

    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]
    # Gives a query of the same rows, of which DuckDB fetches only what it needs. Building it may cost requests.
    in_parts: Callable[[], exp.Expr] | None = field(default=None, kw_only=True)
    # Frees what reading them has kept. An engine calls it when its session ends.
    release: Callable[[], None] = field(default=lambda: None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Derived(Input):
    """A query over other inputs, which is shown as its origin and not as its working."""

    query: exp.Expr


@dataclass(frozen=True, eq=False)
class RowFunction(Attachment):
    """Python code that says of each row in a batch whether it is acceptable."""

    columns: Sequence["Column"]
    accepts: Callable[[pa.RecordBatch], pa.Array]

    def call(self) -> exp.Expr:
        members = [exp.PropertyEQ(this=sql.identifier(one.name), expression=one.sql.copy()) for one in self.columns]
        return self.attach_to(sql.call(fresh_name(), exp.Struct(expressions=members)))


def calls_python(tree: exp.Expr) -> bool:
    return any(isinstance(attachment(node), RowFunction) for node in tree.find_all(exp.Anonymous))


def leaf(source: Input) -> exp.Expr:
    """Return a table node with a fresh name that refers to the input."""
    return source.attach_to(exp.Table(this=sql.identifier(fresh_name())))


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    sql: exp.Expr
    # Whether it is a decimal that can hold NaN, and numbers beyond its type.
    is_open_number: bool = False

    @property
    def is_float(self) -> bool:
        return bool(pa.types.is_floating(self.type))

    @property
    def may_be_nan(self) -> bool:
        return self.is_float or self.is_open_number

    @property
    def is_nan(self) -> exp.Expr:
        return exp.IsNan(this=self.sql.copy()) if self.may_be_nan else exp.false()

    @property
    def finite(self) -> exp.Expr:
        """The number as a double; NULL for NaN, and for one so large that a sum could overflow."""
        number = sql.cast(self.sql, sql_type(pa.float64()))
        if not self.may_be_nan:
            return number
        return exp.If(this=sql.compare(exp.Abs(this=number), exp.LT, sql.literal(1e290)), true=number.copy())

    @property
    def is_missing(self) -> exp.Expr:
        return sql.any_of(sql.is_null(self.sql), self.is_nan)

    @property
    def present_count(self) -> exp.Expr:
        """The number of values. NaN is none, as for not_null: it is how pandas writes a missing number."""
        return sql.count(sql.negate(self.is_missing)) if self.may_be_nan else exp.Count(this=self.sql.copy())


def has_value(column: Column, value: object) -> exp.Expr:
    """Return the predicate that the column has this value, which may be NULL."""
    if value is None:
        return sql.is_null(column.sql)
    literal = sql.literal(str(value) if column.type == pa.uuid() else value)
    return sql.compare(column.sql, exp.EQ, sql.cast(literal, sql_type(column.type)) if column.is_float else literal)


@dataclass(frozen=True, eq=False)
class Relation:
    """A set of rows, as a SQL tree with its schema. Its methods build larger trees, and run nothing."""

    name: str
    tree: exp.Expr  # a leaf or a query
    schema: pa.Schema
    statistics: Statistics | None = None
    # Gives fewer rows, among which are all whose value in a column lies between two others, both included.
    prune: Callable[[str, Any, Any], "Relation"] | None = None
    # Of another table that a rule reads: its columns under `pii:`.
    pii: tuple[str, ...] = field(default=(), kw_only=True)
    # Values inside lists, maps or JSON that `column` gives, by their paths.
    path_values: Mapping[str, Column] = field(default_factory=dict, kw_only=True)
    _filtered: dict[exp.Expr, "Relation"] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def size(self) -> int:
        """Roughly how many rows a scan reads, for choosing a plan. It is 0 if unknown."""
        sources = set(inputs(self.tree))
        in_files = sum(source.rows for source in sources if isinstance(source, ParquetFiles))
        return in_files + sum(len(source.table) for source in sources if isinstance(source, Frame))

    def damage(self) -> DataError | None:
        """Return the error for a file of these rows that is missing or cut short, or None if all are intact."""
        try:
            for source in set(inputs(self.tree)):
                if source.require_intact:
                    source.require_intact()
        except DataError as error:
            return error
        return None

    def near(self, name: str, low: Any, high: Any) -> "Relation":
        """Return fewer rows where files can be skipped, but at least all whose column lies between the bounds."""
        return self.prune(name, low, high) if self.prune else self

    def aliased(self, alias: str | None = None) -> exp.Expr:
        return aliased(self.tree, alias or self.name.rpartition(".")[2])

    def select(self, *values: exp.Expr, where: exp.Expr | None = None) -> exp.Select:
        return sql.select_from(self.aliased(), values, where)

    def written_query(self, where: exp.Expr) -> str | None:
        """Return the `written_text` of `select(where=where)`. The part that names the rows is rendered only once."""
        if self._written_select is None or sql.is_true(where):
            return self._written_select
        condition = written_text(where)
        return condition and f"{self._written_select} WHERE {condition}"

    @cached_property
    def _written_select(self) -> str | None:
        return written_text(self.select())

    def filter(self, condition: exp.Expr | None) -> "Relation":
        """Return the rows that meet the condition. Equal filters give one object, so that measures share a scan."""
        if condition is None or sql.is_true(condition):
            return self
        if condition not in self._filtered:
            prune = self.prune and (lambda *bounds: self.near(*bounds).filter(condition))
            filtered = Relation(self.name, self.select(where=condition), self.schema, None, prune)
            self._filtered[condition.copy()] = filtered
        return self._filtered[condition]

    def project(self, schema: pa.Schema, computed: Mapping[str, exp.Expr] | None = None) -> "Relation":
        """Return these rows under another schema: columns match by name, are cast, and are NULL where missing."""
        values = []
        for wanted in schema:
            have = find_field(self.schema, wanted.name)
            value = (computed or {}).get(wanted.name) or (sql.column(have.name) if have else exp.Null())
            if have and have.type != wanted.type and wanted.name not in (computed or {}):
                value = cast_by_name(value, have.type, wanted.type)
            elif have is None or have.type != wanted.type:
                value = sql.cast(value, sql_type(wanted.type))
            values.append(value if value == sql.column(wanted.name) else sql.named(value, wanted.name))
        if all(isinstance(value, exp.Column) for value in values) and schema.names == self.schema.names:
            return self

        def prune(name: str, low: Any, high: Any) -> "Relation":
            return (self.near(name, low, high) if sql.column(name) in values else self).project(schema, computed)

        return Relation(self.name, self.select(*values), schema, None, self.prune and prune)

    def union(self, other: "Relation") -> "Relation":
        """Return the rows of both relations, under this one's schema."""
        other = other.project(self.schema)
        tree = exp.Union(this=self.select(), expression=other.select(), distinct=False)

        def prune(name: str, low: Any, high: Any) -> "Relation":
            own, others = self.near(name, low, high), other.near(name, low, high)
            return own if others.statistics and not others.statistics.rows else own.union(others)

        return Relation(self.name, tree, self.schema, None, prune if self.prune or other.prune else None)

    def without(self, other: "Relation") -> "Relation":
        """Return these rows less those of `other`, each of which takes away one equal row."""
        return self._compared(exp.Except, other)

    def also_in(self, other: "Relation") -> "Relation":
        return self._compared(exp.Intersect, other)

    def _compared(self, operation: type[exp.SetOperation], other: "Relation") -> "Relation":
        tree = operation(this=self._converted(as_entries), expression=other._converted(as_entries), distinct=False)
        if any(map(pa.types.is_nested, self.schema.types)):
            tree.meta[NESTED_ROWS] = self.schema.names
        rows = Relation(self.name, tree, self.schema)
        return Relation(self.name, rows._converted(from_entries), self.schema) if self._has_maps else rows

    @property
    def _has_maps(self) -> bool:
        return any(map(has_map, self.schema.types))

    def _converted(self, convert: Callable[[exp.Expr, pa.DataType], exp.Expr]) -> exp.Select:
        values = (sql.named(convert(sql.column(one.name), one.type), one.name) for one in self.schema)
        return self.select(*values) if self._has_maps else self.select()

    def shown_as(self, origin: exp.Expr) -> "Relation":
        """Return the same rows, which stored queries then name as `origin`."""
        return replace(self, tree=leaf(Derived(origin, self.select())))

    def with_remote(self, remote: Callable[[], RemoteTable | None]) -> "Relation":
        source = attachment(self.tree)
        assert isinstance(source, Input)
        return replace(self, tree=leaf(replace(source, remote=cache(remote))))

    def column(self, name: str) -> Column:
        """Return the named column or field, or raise DataError. A column named `geo.zip` wins over a struct's field."""
        if name in self.path_values:
            return self.path_values[name]
        path = _path(self.schema, name)
        if path is None and "[]" in name and _path(self.schema, name.partition("[]")[0]):
            raise DataError(f'"{name}" is a path with [], which only the columns of a row rule take; name a column')
        if path is None:
            raise DataError(f'{self.name} has no column "{name}"; {suggestion(name, self.schema.names)}')
        value: exp.Expr = sql.column(path[0].name)
        for member in path[1:]:
            value = exp.Dot(this=exp.Paren(this=value), expression=sql.identifier(member.name))
        type_ = storable(path[-1].type) if pa.types.is_dictionary(path[-1].type) else path[-1].type
        is_open = path[-1].metadata == OPEN_NUMBER and pa.types.is_decimal(type_)
        return Column(".".join(member.name for member in path), type_, value, is_open)

    def columns(self, names: Iterable[str]) -> list[Column]:
        return [self.column(name) for name in names]


def has_columns(schema: pa.Schema, names: Iterable[str]) -> bool:
    """Return whether each name is that of a column, or of a struct's field, in any letter case."""
    return all(_path(schema, name) for name in names)


def _path(fields: pa.Schema | pa.StructType, name: str) -> list[pa.Field] | None:
    if found := find_field(fields, name):
        return [found]
    for parent in fields:
        inside = pa.types.is_struct(parent.type) and name.lower().startswith(f"{parent.name.lower()}.")
        if inside and (rest := _path(parent.type, name[len(parent.name) + 1 :])):
            return [parent, *rest]
    return None


def aliased(tree: exp.Expr, alias: str) -> exp.Expr:
    """Return a leaf or a query under an alias, ready to stand after FROM."""
    if not isinstance(tree, exp.Table):
        return sql.subquery(tree, alias)
    table = tree.copy()
    table.set("alias", exp.TableAlias(this=sql.identifier(alias)))
    return table


def inputs(query: exp.Expr) -> Iterator[Input]:
    """Yield the inputs of a query, and those that they are derived from."""
    for table in query.find_all(exp.Table):
        if isinstance(source := attachment(table), Input):
            yield source
            if isinstance(source, Derived):
                yield from inputs(source.query)


def as_written(tree: exp.Expr) -> exp.Expr:
    """Return the tree with each leaf named as a person would name it."""
    shown = exp.Paren(this=tree.copy())
    for table in list(shown.find_all(exp.Table)):
        if isinstance(source := attachment(table), Input):
            alias = table.args.get("alias")
            origin = aliased(source.written, table.alias) if alias else source.written.copy()
            if alias:
                origin.set("alias", alias)
            table.replace(origin)
    written: exp.Expr = shown.this
    return written


def written_text(tree: exp.Expr) -> str | None:
    """Return the tree as SQL that a person can run on DuckDB, or None if it calls Python, which no query can repeat."""
    if tree.find(exp.Table, exp.Anonymous) is None:  # most predicates have neither an input nor a call
        return tree.sql("duckdb")
    written = as_written(tree)
    return None if calls_python(written) else written.sql("duckdb", copy=False)


def empty(name: str, schema: pa.Schema) -> Relation:
    nulls = [sql.named(sql.cast(exp.Null(), sql_type(field.type)), field.name) for field in schema]
    return Relation(name, exp.Select(expressions=nulls).where(exp.false()), schema)
