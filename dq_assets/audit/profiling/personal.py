"""Finds the columns and struct fields whose names or values look personal, for `dq suggest` to list under `pii:`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp
from stdnum import iban, luhn
from stdnum.us import ssn

from dq_assets.audit.planner import Planner
from dq_assets.audit.profiling.column_facts import MAX_COLUMNS, words_of
from dq_assets.model import sql
from dq_assets.model.columns.types import is_moment, is_number, is_text, sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.queries.measure import Aggregate
from dq_assets.model.queries.relation import Column, Relation

# Of the values that have a shape, this many different ones are tested.
_TESTED = 50
_LEAST_CARD_NUMBER = 10**13


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_phone(text: str) -> bool:
    """Whether it has the digits of a phone number, and is no signed amount such as +1234567.89."""
    is_amount = re.fullmatch(r"\+(\d+\.\d+|\d{1,9}|\d{1,3}( \d{3}){1,2}(\.\d\d)?)", text)
    return 8 <= len(_digits(text)) <= 15 and not is_amount


@dataclass(frozen=True)
class _Shape:
    """A kind of personal value. The engine finds text of its pattern in any row, and `is_real` then tests that."""

    pattern: str
    is_real: Callable[[str], bool]
    # One in ten ordinary ids passes a check digit, so for such a test most of what was found must pass.
    by_majority: bool = False

    def found_in(self, text: exp.Expr) -> exp.Expr:
        """Return the aggregate that lists some of the different matches. Digits within a longer code are none."""
        apart = sql.literal(rf"(?:^|[^\w.+-]|[^\d\s][.-] )({self.pattern})(?:\.0+)?(?:$|[^\w.-]|[.-](?:$|\W))")
        match = sql.call("regexp_extract", text, apart, sql.literal(1))
        only_matches = exp.If(this=exp.RegexpLike(this=text.copy(), expression=apart.copy()), true=match)
        return sql.call("approx_top_k", only_matches, sql.literal(_TESTED))

    def is_among(self, found: list[str]) -> bool:
        real = sum(map(self.is_real, found))
        return real > (len(found) / 2 if self.by_majority else 0)


_CARD = _Shape(
    r"(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|6[245]\d\d|35\d\d)(?:[ -]?\d{4}){3}|3[04678]\d\d[ -]?\d{6}[ -]?\d{4,5}",
    lambda text: luhn.is_valid(_digits(text)),
    by_majority=True,
)
_SHAPES = (
    _CARD,
    # Neither logo@2x.png nor package@1.2.beta is an address.
    _Shape(r"[^\s@/]+@[^\s@/,;]+\.[A-Za-z]{2,}", lambda text: not re.search(r"@\d+(x\.|\.\d)", text)),
    _Shape(
        r"\+[1-9][\d ().-]{6,18}\d|(?:1-)?(?:\(\d{3}\) ?\d{3}[ -]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}"
        r"|0[1-9]\d{1,3}[ -]\d{3,4}[ -]\d{4}|0[1-9]\d{2,3} \d{6,8}|0[1-9](?: \d\d){4}",
        _is_phone,
    ),
    _Shape(
        r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?", lambda text: iban.is_valid(text, check_country=False)
    ),
    _Shape(r"\d{3}-\d\d-\d{4}", ssn.is_valid),
)

_NUMBER = "(number|num|no|nr|nbr)"
_PERSON = "(first|last|middle|given|family|maiden|full|customer|contact|employee|patient|passenger|person|holder)"
# How a name ends, with or without spaces, and what some value must contain for the name to be believed.
_NAMES = {
    "e ?mail( ?addr(ess)?)?|mail ?address": r"\S{6}",
    f"((tele|cell|mobile)? ?phone|tel|mobile|fax)( ?{_NUMBER})?|msisdn": r"(?:\d\D{0,2}){7}",
    f"(card|cc|account|acct|passport|licen[cs]e|social security|insurance) ?{_NUMBER}": r"\d{4}",
    "(credit|debit) ?card|bank ?account|iban|ssn|passport|(national|tax) id": r"\d{4}",
    f"{_PERSON} ?name|surname|(street|home|postal|billing|shipping|mailing|ip) ?address( line)?": r"[^\d.]|\..*\.",
    "date of birth|birth ?(date|day)|dob": r"\d{4}|\d\D\d",
}
_QUALIFIER = "(e?s)?( (raw|clean|normalized|normalised|primary|secondary|home|work|alt|old|new|text|value|list|e))*"
_FLAG_OR_COUNT = re.compile(r"(is|has|n|num|total|count|number of|allow|send|sent|use|uses) ")


def personal_columns(rows: Relation, planner: Planner) -> list[str]:
    """Return the names of the columns and fields that look personal, from one scan of all rows."""
    columns = list(_leaves(rows, rows.schema.names[:MAX_COLUMNS]))
    by_value = {one.name: {shape: Aggregate(rows, found) for shape, found in _searches(one)} for one in columns}
    by_name = {one.name: Aggregate(rows, test) for one in columns if (test := _bears_out_name(one))}
    values = planner.measure([*by_name.values(), *(one for asked in by_value.values() for one in asked.values())])

    def is_personal(name: str) -> bool:
        found = {shape: values[measure] for shape, measure in by_value[name].items()}
        # What could not be searched is not taken for harmless.
        has_value = any(isinstance(some, DataError) or shape.is_among(some or []) for shape, some in found.items())
        return has_value or (name in by_name and values[by_name[name]] is not False)

    unread = [name for name in rows.schema.names[MAX_COLUMNS:] if _expected_by_name(name)]
    return [one.name for one in columns if is_personal(one.name)] + unread


def _leaves(rows: Relation, names: Iterable[str]) -> Iterator[Column]:
    """Yield the columns, with a struct's fields in its place."""
    for column in rows.columns(names):
        if pa.types.is_struct(column.type):
            yield from _leaves(rows, [f"{column.name}.{field.name}" for field in column.type])
        else:
            yield column


def _as_text(column: Column) -> exp.Expr:
    return sql.cast(column.sql, sql_type(pa.string()))


def _searches(column: Column) -> Iterator[tuple[_Shape, exp.Expr]]:
    if is_number(column.type):
        is_long = sql.compare(column.finite, exp.GTE, sql.literal(_LEAST_CARD_NUMBER))
        yield _CARD, _CARD.found_in(exp.If(this=is_long, true=_as_text(column)))
    elif is_text(column.type) or pa.types.is_nested(column.type):
        yield from ((shape, shape.found_in(_as_text(column))) for shape in _SHAPES)


def _expected_by_name(name: str) -> str | None:
    """Return the pattern of the values that a personal name promises, or None for any other name."""
    words = " ".join(words_of(name))
    if _FLAG_OR_COUNT.match(words):
        return None
    return next((value for end, value in _NAMES.items() if re.search(rf"\b({end}){_QUALIFIER}$", words)), None)


def _bears_out_name(column: Column) -> exp.Expr | None:
    """Return the aggregate that says whether any value is as a personal name promises. With no values it is NULL."""
    expected = _expected_by_name(column.name)
    if expected is None or (is_moment(column.type) and not re.search("birth|dob", column.name.lower())):
        return None
    if pa.types.is_boolean(column.type) or (is_number(column.type) and "mail" in column.name.lower()):
        return None
    return exp.LogicalOr(this=exp.RegexpLike(this=_as_text(column), expression=sql.literal(expected)))
