"""Runs a rule on the example rows in its file, through the same audit that real data gets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from decimal import Decimal

import pyarrow as pa

from dq_assets.audit.stateless import check_table
from dq_assets.engines.base import Engine
from dq_assets.model.columns.literals import read_as
from dq_assets.model.columns.selectors import is_pattern
from dq_assets.model.columns.types import type_name
from dq_assets.model.errors import DataError, Place
from dq_assets.model.examples import Examples, Row, RowSet
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.queries.relation import Relation
from dq_assets.model.result import Status
from dq_assets.model.table import Rule, TableSpec
from dq_assets.model.values import Quoted
from dq_assets.rules.rulebook import Rulebook
from dq_assets.tables.files.frames import open_frame
from dq_assets.tables.files.opening import declared_schema

# A leading zero marks a code, such as 007, and not a number.
_WHOLE = r"[-+]?(0|[1-9]\d{0,17})"
_DATE = r"\d{4}-\d\d-\d\d"
_LOCAL_TIME = rf"{_DATE}([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_FORMATS = (
    ("true|false", pa.bool_()),
    (_WHOLE, pa.int64()),
    (rf"{_WHOLE}(\.\d{{1,18}})?", pa.decimal128(38, 18)),
    (r"[-+]?((0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?|\.\d+|\.?inf|\.?nan)", pa.float64()),
    (_DATE, pa.date32()),
    (_LOCAL_TIME, pa.timestamp("us")),
    (rf"{_LOCAL_TIME}(Z|[-+]\d\d(:?\d\d)?)?", pa.timestamp("us", "UTC")),
)


@dataclass(frozen=True)
class Trial:
    """The status that one example should get from its rule, and the status that it got."""

    id: str
    table: str
    place: Place
    wanted: Status
    status: Status
    message: str

    @property
    def ok(self) -> bool:
        return self.status is self.wanted


def try_examples(rulebook: Rulebook, table: TableSpec, rule: Rule, now: datetime) -> Iterator[Trial]:
    """Run the rule on each of its passing and failing examples, and yield a trial for each."""
    examples: Examples | None = rule.examples
    if examples is None:
        return
    if examples.now:
        now = examples.now if examples.now.tzinfo else examples.now.replace(tzinfo=table.zone)
    for wanted, sets in ((Status.PASS, examples.passing), (Status.FAIL, examples.failing)):
        for judged, example in (case for written in sets for case in _cases(rule, written)):
            opener = _opener(rulebook, table, rule, examples, example)
            [result] = check_table(
                table, [judged], opener, partition=examples.partition, now=now, engine_name="duckdb", show_values=True
            )
            place = Place(rule.place.file, example.line or rule.place.line)
            message = result.message.removeprefix(f"{rule.place}: ")
            yield Trial(rule.id, table.name, place, wanted, result.status, message)


def _cases(rule: Rule, written: RowSet) -> list[tuple[Rule, RowSet]]:
    if written.bracketed or not written.rows or not rule.is_row_rule or rule.check.dimension == "uniqueness":
        return [(rule, written)]
    # A share means nothing for one row.
    return [(replace(rule, mostly=Decimal(1)), RowSet((row,), row.line)) for row in written.rows]


def _opener(
    rulebook: Rulebook, table: TableSpec, rule: Rule, examples: Examples, example: RowSet
) -> Callable[[str, Engine], Relation]:
    others = {rulebook.settings.key_of(name): rows for name, rows in examples.tables.items()}

    def open_table(name: str, engine: Engine) -> Relation:
        key = rulebook.settings.key_of(name)
        if key == table.folded_name:
            return open_frame(table.name, _own_rows(table, rule, examples, example))
        if key not in others:
            raise DataError(f"the rule reads {name}; give its rows in the examples, as tables: {{{name}: [...]}}")
        other = rulebook.find(name)
        types = _column_types(others[key].rows, declared_schema(other) if other else None)
        return open_frame(name, _arrow_table(others[key].rows, types, other.zone if other else table.zone))

    return open_table


def _own_rows(table: TableSpec, rule: Rule, examples: Examples, example: RowSet) -> pa.Table:
    if rule.check.judges_write and rule.check.about_whole_table:
        # The columns are what is being judged, so they must come from this example alone.
        return _arrow_table(example.rows, _column_types(example.rows, None), table.zone)
    for row in example.rows if rule.is_row_rule else ():
        # Otherwise a misspelt column would be NULL, and pass.
        named = (name for name in rule.check.column_names() if not (rule.has_pattern and is_pattern(name)))
        if absent := [name for name in named if not overlaps(name, dict(row.cells))]:
            raise DataError(f'a row has no "{absent[0]}"; give it a value, or null')
    every_row = [row for written in (*examples.passing, *examples.failing) for row in written.rows]
    return _arrow_table(example.rows, _column_types(every_row, declared_schema(table)), table.zone)


def _column_types(rows: Sequence[Row], declared: pa.Schema | None) -> dict[str, pa.DataType]:
    """Give each column its declared type, or else the type that all its values are written in."""
    texts: dict[str, list[str]] = defaultdict(list)
    for name, text in (cell for row in rows for cell in row.cells):
        texts[name] += [] if text is None else [text]
    stated = {field.name.lower(): field.type for field in declared or () if not pa.types.is_null(field.type)}
    return {name: _written_type(values) for name, values in texts.items()} | stated


def _written_type(texts: list[str]) -> pa.DataType:
    if not texts:
        return pa.null()
    if any(isinstance(text, Quoted) for text in texts):
        return pa.string()
    fitting = (type_ for pattern, type_ in _FORMATS if all(re.fullmatch(pattern, text, re.I) for text in texts))
    found = next(fitting, pa.string())
    if pa.types.is_decimal(found):
        scale = max(len(text.partition(".")[2]) for text in texts)
        return pa.decimal128(max(18, scale + max(len(text.partition(".")[0]) for text in texts)), scale)
    return found


def _arrow_table(rows: Sequence[Row], types: dict[str, pa.DataType], zone: tzinfo) -> pa.Table:
    """Build a table from example rows. A column that a row leaves out is NULL there."""
    cells = [dict(row.cells) for row in rows]
    return pa.table({name: _column(name, [row.get(name) for row in cells], types[name], zone) for name in types})


def _column(name: str, texts: list[str | None], type_: pa.DataType, zone: tzinfo) -> pa.Array:
    try:
        values = [None if text is None else read_as(text, type_, zone) for text in texts]
        if any(isinstance(value, Decimal) for value in values):
            # By way of decimals, since Arrow would cut 1.5 to fit an integer silently.
            return pa.array(values).cast(type_)
        return pa.array(values, type_)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except pa.ArrowException:
        raise DataError(f"{name}: a value does not fit the declared type {type_name(type_)}; correct it") from None
