"""Follows a path such as `legs[].fee` from a column into its lists, maps and JSON text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, is_text, sql_type, storable, type_name
from dq_assets.model.errors import DataError, suggestion
from dq_assets.model.queries import elements
from dq_assets.model.queries.relation import Column, Relation, has_columns

MAX_STEPS = 12
_STEP = re.compile(r'\[\]|\.(?:"(?P<quoted>[^"\\]+)"|(?P<plain>[^.\[\]"\\]+))')
_NUMBERS = ("BIGINT", "UBIGINT", "DOUBLE")


class NoFieldError(DataError):
    """A path names a field that its struct does not have."""


@dataclass(frozen=True)
class Level:
    """The row, or one list on a path."""

    # The list, in terms of the level before, and the name by which later SQL calls one of its elements.
    values: exp.Expr | None = None
    element: str = ""
    # True where the path cannot go on from this level, because JSON does not parse or has another shape.
    broken: tuple[exp.Expr, ...] = ()


@dataclass(frozen=True)
class Path:
    """A path as SQL: the lists that it goes through, and the value at its end in terms of the last one's element."""

    value: Column
    levels: tuple[Level, ...] = (Level(),)
    is_json: bool = False
    # Whether it has a `[]`, and so any number of values in a row.
    has_elements: bool = False

    def any(self, predicate: exp.Expr) -> exp.Expr:
        """Return a predicate for the rows in which this one is true for any value, or in which the path is broken."""
        for level in reversed(self.levels):
            predicate = sql.any_of(*level.broken, predicate)
            if level.values is not None:
                predicate = elements.any_element(level.values, level.element, predicate)
        return predicate

    def first(self, predicate: exp.Expr) -> Column:
        """Return a row's first value for which the predicate is true. It never shows JSON from above the path's end."""
        value = self.as_text().sql if self.is_json else self.value.sql
        for level in reversed(self.levels):
            if level.values is not None:
                value = elements.first_value(level.values, level.element, value, predicate)
                predicate = elements.any_element(level.values, level.element, predicate)
        return Column(self.value.name, pa.string() if self.is_json else self.value.type, value)

    def as_text(self) -> Column:
        """Return the JSON value as text. It is NULL for an object or an array."""
        is_scalar = elements.has_json_type(self.value.sql, "VARCHAR", "BOOLEAN", *_NUMBERS)
        return Column(self.value.name, pa.string(), elements.only_if(is_scalar, elements.json_text(self.value.sql)))

    def readings(self, *, ordered: bool) -> Iterator[list[tuple[exp.Expr, Column]]]:
        """Yield for each type of JSON the ways to read it, best first: a test for such a value, and it as a column.

        Where values are `ordered`, a string is a moment if it can be, and a boolean is nothing.
        """
        json, text = self.value.sql, elements.json_text(self.value.sql)

        def reading(type_: pa.DataType, value: exp.Expr, *names: str) -> tuple[exp.Expr, Column]:
            return elements.has_json_type(json, *names), Column(self.value.name, type_, value)

        def cast(type_: pa.DataType) -> exp.Expr:
            return exp.TryCast(this=text.copy(), to=sql_type(type_))

        moment = Column(self.value.name, pa.timestamp("us", "UTC"), elements.json_moment(json))
        yield [(sql.not_null(moment.sql), moment)] * ordered + [reading(pa.string(), text, "VARCHAR")]
        is_integer, whole = reading(pa.int64(), cast(pa.int64()), "BIGINT", "UBIGINT")
        yield [(sql.all_of(is_integer, sql.not_null(whole.sql)), whole)]
        yield [reading(pa.float64(), cast(pa.float64()), *_NUMBERS)]
        if not ordered:
            yield [reading(pa.bool_(), sql.compare(text, exp.EQ, sql.literal("true")), "BOOLEAN")]
        yield [reading(pa.list_(pa.string()), elements.json_elements(json), "ARRAY")]
        yield [reading(pa.struct([]), json, "OBJECT")]

    def to(self, value: exp.Expr, type_: pa.DataType) -> "Path":
        type_ = storable(type_) if isinstance(type_, pa.DictionaryType | pa.BaseExtensionType) else type_
        if not self.is_json:
            value.meta[elements.VALUE_TYPE] = type_
        return replace(self, value=Column(self.value.name, type_, value))

    def each(self, values: exp.Expr, type_: pa.DataType) -> "Path":
        level = Level(values, f"_dq_element{len(self.levels)}")
        return replace(self, levels=(*self.levels, level)).to(sql.column(level.element), type_)

    def broken_where(self, predicate: exp.Expr) -> "Path":
        *before, last = self.levels
        return replace(self, levels=(*before, replace(last, broken=(*last.broken, predicate))))


def is_path(rows: Relation, name: str) -> bool:
    """Return whether the name goes from one of the columns into a list, a map or JSON text."""
    return _start(rows, name) is not None


def require_column(rows: Relation, name: str) -> None:
    """Raise DataError unless the name is that of a column or a field."""
    if is_path(rows, name):
        raise DataError(f'"{name}" is a path, which only a row rule takes; store the value in a column of its own')
    rows.column(name)


def require_path(rows: Relation, name: str) -> None:
    """Raise DataError unless the name is that of a column or a field, or a path that the columns' types allow."""
    follow(rows, name, in_lambdas=False)


def key_part(rows: Relation, name: str) -> Column:
    """Return the column, field or value of this name as a key reads it, or raise DataError."""
    path = follow(rows, name, in_lambdas=False)
    return path.as_text() if path.is_json else path.value


def _start(rows: Relation, name: str) -> tuple[Column, str] | None:
    """Return the column or field at which a path starts, and the rest of the path."""
    ends = [found.start() for found in re.finditer(r"[.\[]", name)]
    if not ends or has_columns(rows.schema, [name]):
        return None
    end = next((end for end in reversed(ends) if has_columns(rows.schema, [name[:end]])), None)
    if end is None:
        return None
    column = rows.column(name[:end])
    type_ = storable(column.type)
    has_parts = is_text(type_) or pa.types.is_list(type_) or pa.types.is_map(type_)
    return (column, name[end:]) if has_parts or name[end] == "[" else None


def follow(rows: Relation, name: str, *, in_lambdas: bool) -> Path:
    """Return the path of this name, or raise DataError. A column's own name gives a path with no step.

    With `in_lambdas`, each JSON value is the only element of a list, so that it is worked out once for all its uses.
    """
    start = _start(rows, name)
    if start is None:
        return Path(rows.column(name))
    column, rest = start
    steps = list(_STEP.finditer(rest))
    if "".join(step[0] for step in steps) != rest:
        raise DataError(f'"{name}" is no path; write [] for every element, and .key or ."a.key" for a member')
    if len(steps) > MAX_STEPS:
        raise DataError(f'"{name}" has more than {MAX_STEPS} steps; store the value in a column of its own')
    path = Path(replace(column, name=column.name + rest))
    for step in steps:
        key, so_far = step["quoted"] or step["plain"], column.name + rest[: step.start()]
        if not path.is_json and is_text(storable(path.value.type)):
            path = _parsed(path, in_lambdas)
        path = _json_step(path, key, in_lambdas) if path.is_json else _typed_step(path, key, so_far)
        path = replace(path, has_elements=path.has_elements or key is None)
    if not path.is_json and is_text(path.value.type):  # the cast brings an engine's own order of text into line
        return path.to(sql.cast(path.value.sql, sql_type(pa.string())), pa.string())
    return path


def _typed_step(path: Path, key: str | None, so_far: str) -> Path:
    value, type_ = path.value.sql, path.value.type
    is_list, is_map = pa.types.is_list(storable(type_)), pa.types.is_map(type_)
    if key is None and is_map:
        return path.each(sql.call("map_values", value), type_.item_type)
    if key is None and is_list:
        return path.each(value, type_.value_type)
    if key is None:
        raise DataError(f'"{so_far}" is {type_name(type_)}, which has no elements; remove the [] after it')
    if pa.types.is_struct(type_):
        if (field := find_field(type_, key)) is None:
            raise NoFieldError(f'"{so_far}" has no field "{key}"; {suggestion(key, type_.names)}')
        return path.to(exp.Dot(this=exp.Paren(this=value.copy()), expression=sql.identifier(field.name)), field.type)
    if is_map and is_text(type_.key_type):
        return path.to(elements.item(value, sql.literal(key)), type_.item_type)
    if is_map and pa.types.is_integer(type_.key_type) and re.fullmatch(r"-?[0-9]{1,18}", key):
        return path.to(elements.item(value, sql.cast(sql.literal(int(key)), sql_type(type_.key_type))), type_.item_type)
    advice = f"write {so_far}[] for its elements" if is_list or is_map else "end the path there"
    raise DataError(f'"{so_far}" is {type_name(type_)}, which has no member "{key}"; {advice}')


def _parsed(path: Path, in_lambdas: bool) -> Path:
    text = sql.cast(path.value.sql, sql_type(pa.string()))
    path = _json_value(replace(path, is_json=True), elements.parsed(text), in_lambdas)
    return path.broken_where(sql.all_of(sql.not_null(text), sql.is_null(path.value.sql)))


def _json_step(path: Path, key: str | None, in_lambdas: bool) -> Path:
    value = path.value.sql
    path = path.broken_where(sql.negate(elements.has_json_type(value, "ARRAY" if key is None else "OBJECT", "NULL")))
    if key is None:
        return path.each(elements.json_elements(value), pa.string())
    return _json_value(path, elements.json_member(value, key), in_lambdas)


def _json_value(path: Path, value: exp.Expr, in_lambdas: bool) -> Path:
    return path.each(exp.Array(expressions=[value]), pa.string()) if in_lambdas else path.to(value, pa.string())
