"""JSON Lines files as rows of text, parsed once by DuckDB."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.relation import Relation
from dq_assets.model.types import sql_type
from dq_assets.tables.frames import require_distinct_names
from dq_assets.tables.text_files import open_text, reader_call, require_few_columns
from dq_assets.tables.text_types import TextRows

_UP_TO_A_NUMBER = r'((?:"(?:[^"\\]|\\.)*"|[^"\d-])*)(-?(?:\d[\d.eE+-]*|Infinity))'


def read_json(name: str, paths: list[str], engine: Engine) -> TextRows:
    try:
        lines = engine.materialize(name, sql.select(source=reader_call("read_json_objects", paths, format="auto")))
        found = engine.run(lines.select(sql.call("json_group_structure", sql.column("json")))).column(0)[0].as_py()
        structure = json.loads(found or "{}")
        if not isinstance(structure, dict):
            raise EngineError("a record is not an object")
        if not structure:
            raise DataError(f"{paths[0]} holds no record, so its columns are unknown; give at least one")
        require_few_columns(paths[0], structure)
        require_distinct_names(f"{name} in {paths[0]}", list(structure))
        rows = engine.materialize(name, _cells(lines, structure))
    except (EngineError, RecursionError) as error:
        for _ in _records(paths):  # it names the line, and quotes no value
            pass
        raise DataError(f"{paths[0]} cannot be read as JSON Lines: {error}") from None
    quoted = frozenset(key for key, type_ in structure.items() if type_ in ("VARCHAR", "JSON"))
    return TextRows(rows, partial(_locate, paths), quoted=quoted)


def _cells(lines: Relation, structure: dict[str, Any]) -> exp.Expr:
    nested = {key: type_ for key, type_ in structure.items() if not isinstance(type_, str)}
    plain = {key: "VARCHAR" for key in structure if key not in nested}
    # DuckDB would take 0.10 through a double, so numbers are put in quotes first. The 0 that is
    # appended gives the last match an end, which keeps the pattern from starting again inside a string.
    wrapped = sql.call("concat", sql.literal("["), sql.column("json"), sql.literal(",0]"))
    exact = sql.call("regexp_replace", wrapped, *map(sql.literal, (_UP_TO_A_NUMBER, r'\1"\2"', "g")))
    parts = []
    if plain:
        record = sql.call("json_extract", exact, sql.literal("$[0]"))
        parts.append(sql.named(sql.call("from_json", record, sql.literal(json.dumps(plain))), "plain"))
    if nested:
        record = sql.cast(sql.column("json"), sql_type(pa.string()))
        parts.append(sql.named(sql.call("from_json", record, sql.literal(json.dumps(nested))), "nested"))
    values = [sql.named(sql.column(key, "nested" if key in nested else "plain"), key) for key in structure]
    return sql.select(*values, source=sql.subquery(lines.select(*parts), "records"))


def _records(paths: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record with its place. It is slow, and serves to find the line of a fault."""
    for path in paths:
        with open_text(path) as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line, parse_float=str, parse_int=str)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise DataError(f"{path}:{number}: this line is not a JSON object; write one whole object a line")
                yield f"{path}:{number}", record


def _locate(paths: list[str], column: str, text: str) -> str:
    try:
        return next((place for place, record in _records(paths) if record.get(column) == text), paths[0])
    except DataError:  # one array of records has no line for each
        return paths[0]
