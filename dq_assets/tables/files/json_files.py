"""Reads JSON Lines files as rows of text, parsed once by DuckDB."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.queries.relation import FILE_COLUMN, Relation
from dq_assets.tables.files.frames import require_distinct_names
from dq_assets.tables.files.text_files import open_text, reader_call, require_few_columns
from dq_assets.tables.files.text_formats import keeps_digits
from dq_assets.tables.files.text_types import TextRows

MAX_LINE = 16 * 2**20  # DuckDB's own limit
MAX_DEPTH = 32
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_NUMBER = rf"{_STRING}|-?\d[\d.eE+-]*|-Infinity"
_KEY_OR_VALUE = rf"({_STRING}\s*:)|{_STRING}|\d+"
_FLAT = rf'{_STRING}|[^"\[\]{{}}]'
# Matches JSON text that is nested no deeper than the limit, in one pass and with no recursion.
_SHALLOW = rf"(?:{_FLAT}|[\[{{]" * MAX_DEPTH + rf"(?:{_FLAT})*" + r"[\]}])*" * MAX_DEPTH
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it, or keep the deep part as a string"
# The keys of this many records are counted first, so that a file whose keys are data is refused early.
_FIRST_RECORDS = 10_000


def read_json(name: str, paths: list[str], engine: Engine, *, with_file: bool) -> TextRows:
    try:
        source = reader_call("read_json_objects", paths, with_file, format="auto", maximum_object_size=MAX_LINE)
        lines = engine.materialize(name, sql.select(source=source))
        _require_shallow(lines, engine)
        if lines.size > _FIRST_RECORDS:
            _structure(paths[0], lines.select().limit(_FIRST_RECORDS), engine)
        structure = _structure(paths[0], lines.select(), engine)
        if not structure:
            raise DataError(f"{paths[0]} holds no record, so its columns are unknown; give at least one")
        require_distinct_names(f"{name} in {paths[0]}", list(structure))
        _require_exact_doubles(paths[0], lines, structure, engine)
        rows = engine.materialize(name, _cells(lines, structure))
    except EngineError as error:
        for _ in _records(paths):  # it names the line, and quotes no value
            pass
        raise DataError(f"{paths[0]} cannot be read as JSON Lines: {error}") from None
    quoted = frozenset(key for key, type_ in structure.items() if type_ in ("VARCHAR", "JSON"))
    return TextRows(rows, partial(_locate, paths), quoted=quoted)


def _text() -> exp.Expr:
    return sql.cast(sql.column("json"), sql_type(pa.string()))


def _require_shallow(lines: Relation, engine: Engine) -> None:
    too_deep = sql.negate(sql.call("regexp_full_match", _text(), sql.literal(_SHALLOW)))
    if engine.run(lines.select(sql.literal(1), where=too_deep).limit(1)).num_rows:
        raise EngineError(f"a record is {_TOO_DEEP}")


def _structure(path: str, lines: exp.Expr, engine: Engine) -> dict[str, Any]:
    examples = sql.subquery(_one_of_each_shape(lines), "examples")
    query = sql.select(sql.call("json_group_structure", sql.column("json")), source=examples)
    structure = json.loads(engine.run(query).column(0)[0].as_py() or "{}")
    if not isinstance(structure, dict):
        raise EngineError("a record is not an object")
    require_few_columns(path, _leaves(structure))
    return structure


def _one_of_each_shape(lines: exp.Expr) -> exp.Expr:
    """Return the first record of each shape, in order. DuckDB joins all the records whose structure it merges."""
    record, number, shape = map(sql.column, ("json", "number", "shape"))
    values = [
        sql.named(exp.Window(this=exp.RowNumber()), "number"),
        sql.named(sql.call("json_structure", record), "shape"),
    ]
    shaped = sql.select(record, *values, source=sql.subquery(lines, "lines"))
    # A structure says JSON both for mixed types and for an empty object, which the text without its values tells apart.
    outline = sql.call("regexp_replace", _text(), *map(sql.literal, (_KEY_OR_VALUE, r"\1v", "g")))
    if_unclear = exp.If(this=sql.call("contains", shape, sql.literal('"JSON"')), true=outline)
    firsts = sql.select(sql.named(sql.call("arg_min", record, number), "json"), source=sql.subquery(shaped, "shaped"))
    return firsts.group_by(shape, if_unclear).order_by(exp.Min(this=number.copy()))


def _children(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _leaves(structure: Any) -> int:
    """Count a structure's columns. Each nested key is stored as a column, so it counts as one."""
    return sum(map(_leaves, _children(structure))) or 1


def _depth(value: Any) -> int:
    return isinstance(value, dict | list) + max(map(_depth, _children(value)), default=0)


def _with_quoted_numbers() -> exp.Expr:
    # DuckDB would take 0.10 through a double, so numbers are put in quotes first. A pattern with groups is
    # slow on long strings, so strings are marked too, and the marks that touch a quote are dropped.
    mark, quote = sql.call("chr", sql.literal(1)), sql.literal('"')  # JSON text cannot have that character

    def joined(*parts: exp.Expr) -> exp.Expr:
        return sql.call("concat", *(part.copy() for part in parts))

    between_marks = joined(mark, sql.literal(r"\0"), mark)
    text = sql.call("regexp_replace", _text(), sql.literal(_STRING_OR_NUMBER), between_marks, sql.literal("g"))
    for marked in (joined(mark, quote), joined(quote, mark), mark):
        text = sql.call("replace", text, marked, quote.copy())
    return text


def _parsed(record: exp.Expr, structure: dict[str, Any]) -> exp.Expr:
    return sql.call("from_json", record, sql.literal(json.dumps(structure)))


def _doubles_as_text(structure: Any) -> Any:
    """Return the part of a structure that holds doubles, with text in their place."""
    if isinstance(structure, dict):
        return {key: inner for key, type_ in structure.items() if (inner := _doubles_as_text(type_))}
    if isinstance(structure, list):
        return list(filter(None, map(_doubles_as_text, structure)))
    return "VARCHAR" if structure == "DOUBLE" else None


def _require_exact_doubles(path: str, lines: Relation, structure: dict[str, Any], engine: Engine) -> None:
    """Raise DataError for a nested number that a double would change, as it can get no other type."""
    has_long_number = sql.call("regexp_matches", _text(), sql.literal(r"[\d.]{16}|\d[eE][+-]?\d{3}"))
    for key, type_ in _doubles_as_text(structure).items():
        if isinstance(type_, str):
            continue
        text = sql.cast(sql.call("to_json", _parsed(_with_quoted_numbers(), {key: type_})), sql_type(pa.string()))
        found = sql.call("regexp_extract_all", text, sql.literal(r'"(-?\d[\d.eE+-]*)"[,\]}]'), sql.literal(1))
        numbers = lines.select(sql.named(sql.call("unnest", found), "number"), where=has_long_number)
        changed = sql.negate(keeps_digits(sql.column("number"), pa.float64()))
        if engine.run(sql.select(source=sql.subquery(numbers, "numbers"), where=changed).limit(1)).num_rows:
            raise DataError(
                f'{path}: a number inside "{key}" has more digits than a double keeps; write it as a string, '
                "or move it to the top of its record"
            )


def _mixed_as_text(structure: Any) -> Any:
    """Return the structure with members of mixed types as text. As JSON, their strings would gain quotes."""
    if isinstance(structure, dict):
        return {key: _mixed_as_text(type_) for key, type_ in structure.items()}
    if isinstance(structure, list):
        return list(map(_mixed_as_text, structure))
    return "VARCHAR" if structure == "JSON" else structure


def _cells(lines: Relation, structure: dict[str, Any]) -> exp.Expr:
    plain = {key: "VARCHAR" for key, type_ in structure.items() if isinstance(type_, str)}
    # A key of mixed types is read both ways, since an object under it must not get quotes around its numbers.
    mixed = {key: "VARCHAR" for key, type_ in structure.items() if type_ == "JSON"}
    nested = {key: _mixed_as_text(type_) for key, type_ in structure.items() if key not in plain} | mixed
    parts = [sql.named(_parsed(_with_quoted_numbers(), plain), "plain")] if plain else []
    parts += [sql.named(_parsed(_text(), nested), "nested")] if nested else []

    def value(key: str) -> exp.Expr:
        if key not in mixed:
            return sql.column(key, "nested" if key in nested else "plain")
        is_nested = sql.call("regexp_matches", sql.column(key, "plain"), sql.literal(r"^[\[{]"))
        return exp.If(this=is_nested, true=sql.column(key, "nested"), false=sql.column(key, "plain"))

    file = [sql.column(FILE_COLUMN)] if FILE_COLUMN in lines.schema.names else []
    values = [sql.named(value(key), key) for key in structure]
    return sql.select(*values, *file, source=sql.subquery(lines.select(*parts, *file), "records"))


def _records(paths: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each record with its file and line. This is slow, and serves to find the line of a fault."""
    for path in paths:
        with open_text(path) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
                if line.strip():
                    yield f"{path}:{number}", _record(f"{path}:{number}", line)


def _record(place: str, line: str) -> dict[str, Any]:
    if len(line) == MAX_LINE:
        raise DataError(f"{place}: this line is longer than {MAX_LINE // 2**20} MB; convert the file to Parquet")
    try:
        record = json.loads(line, parse_float=str, parse_int=str)
        is_too_deep = _depth(record) > MAX_DEPTH
    except RecursionError:
        record, is_too_deep = None, True
    except ValueError:
        record, is_too_deep = None, False
    if is_too_deep:
        raise DataError(f"{place}: this line is {_TOO_DEEP}")
    if not isinstance(record, dict):
        raise DataError(f"{place}: this line is not a JSON object; write one whole object a line")
    return record


def _locate(paths: list[str], column: str, text: str) -> str:
    try:
        return next((place for place, record in _records(paths) if record.get(column) == text), paths[0])
    except DataError:  # one array of records has no line for each
        return paths[0]
