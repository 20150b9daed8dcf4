"""Measures the facts that `dq suggest` drafts rules from. Unlike the monitors' profiles, they include cell values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from dq_assets.audit.planner import Planner
from dq_assets.checks.rows.text import FORMATS
from dq_assets.model import sql
from dq_assets.model.columns.types import is_moment, is_number, is_text
from dq_assets.model.errors import DataError
from dq_assets.model.queries.measure import Aggregate, Count
from dq_assets.model.queries.relation import Column, Relation

MAX_COLUMNS = 300
# Counting distinct values exactly takes memory for each, so only the likeliest keys get it.
MAX_KEY_CANDIDATES = 3
_MAX_COUNTED_VALUES = 300
_MAX_COUNTED_LENGTH = 40
# The aggregate that gives each fact, by the name of its field.
_Wanted = dict[str, exp.Expr]


@dataclass(frozen=True)
class ColumnFacts:
    column: Column
    position: int
    rows: int
    # Neither NULL nor NaN.
    present: int = 0
    nans: int = 0
    about_distinct: int = 0
    least: Any = None
    greatest: Any = None
    shortest: int | None = None
    longest: int | None = None
    # The rest is measured only where the first scan shows that it may matter.
    distinct: int | None = None
    counts: Sequence[tuple[str, int]] | None = None
    in_format: int | None = None

    @property
    def likely_format(self) -> str | None:
        if not isinstance(self.least, str):
            return None
        ends = pa.array([self.least, self.greatest])
        fitting = (name for name in FORMATS if pc.all(pc.match_substring_regex(ends, _whole(name))).as_py())
        return next(fitting, None)


def words_of(name: str) -> list[str]:
    """Return the words of a name in snake or camel case, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _whole(format_: str) -> str:
    return rf"\A(?:{FORMATS[format_]})\z"


def measure_columns(rows: Relation, planner: Planner, may_be_key: Callable[[ColumnFacts], bool]) -> list[ColumnFacts]:
    """Return facts about each column, from one scan for an outline and a second for the details that matter."""
    count = planner.value(Count(rows))
    read = rows.columns(rows.schema.names[:MAX_COLUMNS])
    columns = _measured([ColumnFacts(column, at, count) for at, column in enumerate(read)], _outline, rows, planner)
    # The estimate can be a third too low.
    keys = [one.position for one in columns if one.about_distinct >= 0.6 * one.present > 0 and may_be_key(one)]
    return _measured(columns, lambda one: _details(one, one.position in keys[:MAX_KEY_CANDIDATES]), rows, planner)


def _outline(found: ColumnFacts) -> _Wanted:
    column, value = found.column, found.column.sql
    wanted = {"present": column.present_count}
    if column.may_be_nan:
        wanted["nans"] = sql.count(column.is_nan)
    if is_number(column.type) or is_text(column.type) or is_moment(column.type):
        wanted |= {"least": exp.Min(this=value.copy()), "greatest": exp.Max(this=value.copy())}
    if "least" in wanted or column.type == pa.uuid():  # a UUID may be a key, although it is not text to the engine
        wanted["about_distinct"] = exp.ApproxDistinct(this=value.copy())
    if is_text(column.type):
        length = exp.Length(this=value.copy())
        wanted |= {"shortest": exp.Min(this=length.copy()), "longest": exp.Max(this=length.copy())}
    return wanted


def _details(found: ColumnFacts, is_candidate: bool) -> _Wanted:
    value, wanted = found.column.sql, _Wanted()
    if is_candidate:
        wanted["distinct"] = exp.Count(this=exp.Distinct(expressions=[value.copy()]))
    if format_ := found.likely_format:
        wanted["in_format"] = sql.count(exp.RegexpLike(this=value.copy(), expression=sql.literal(_whole(format_))))
    elif found.longest and found.longest <= _MAX_COUNTED_LENGTH and found.about_distinct <= _MAX_COUNTED_VALUES:
        wanted["counts"] = sql.call("histogram", value)
    return wanted


def _measured(
    columns: Sequence[ColumnFacts],
    wanted: Callable[[ColumnFacts], _Wanted],
    rows: Relation,
    planner: Planner,
) -> list[ColumnFacts]:
    measures = [{name: Aggregate(rows, value) for name, value in wanted(one).items()} for one in columns]
    values = planner.measure(measure for asked in measures for measure in asked.values())
    measured = []
    for found, asked in zip(columns, measures, strict=True):
        facts = {name: values[measure] for name, measure in asked.items()}
        if isinstance(facts.get("present"), DataError):
            raise facts["present"]
        # A fact that cannot be measured, such as a date after the year 9999, only means fewer rules.
        known = {name: fact for name, fact in facts.items() if not isinstance(fact, DataError)}
        measured.append(replace(found, **known))
    return measured
