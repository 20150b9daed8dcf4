"""Which of a column's values SodaCL takes for missing, and which for invalid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from dq_assets.checks.rows.text import FORMATS, portable_regex
from dq_assets.model import sql
from dq_assets.model.values import parse_number
from dq_assets.rules.gx.sql_text import meant
from dq_assets.rules.importers.soda.check import Rule, SodaCheck, column_name, column_sql
from dq_assets.rules.importers.soda.thresholds import Threshold

_FORMAT_ADVICE = "Soda does not document the patterns of its formats, so an unusual value may be judged differently."
_SIGNS = {"": "[-+]?", "positive ": r"\+?", "negative ": "-"}
_MARKS = {"": "[.,]", " point": r"\.", " comma": ","}
_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", "(0?[1-9]|1[0-2])", r"(19|20)?\d\d"
_FORMATS = {
    "email": FORMATS["email"],
    "uuid": FORMATS["uuid"],
    **{f"{word}integer": rf" *({sign} *\d+|0) *" for word, sign in _SIGNS.items()},
    **{
        f"{word}{kind}{mark_word}": rf" *({sign} *(\d+({mark}\d+)?|{mark}\d+)|0) *{unit}"
        for word, sign in _SIGNS.items()
        for kind, unit in (("decimal", ""), ("percentage", "% *"))
        for mark_word, mark in _MARKS.items()
    },
    "date eu": f" *{_DAY}[-./]{_MONTH}[-./]{_YEAR} *",
    "date us": f" *{_MONTH}[-./]{_DAY}[-./]{_YEAR} *",
    "date inverse": f" *{_YEAR}[-./]{_MONTH}[-./]{_DAY} *",
    **dict.fromkeys(("ip address", "ipv4 address"), r"\d{1,3}(\.\d{1,3}){3}"),
}


@dataclass(frozen=True)
class Fault:
    """One way in which a value is missing or invalid: as a predicate, and as the row rule that forbids it."""

    predicate: exp.Expr
    rule: Rule


class ColumnFaults:
    """The faults that a check's keys, over its dataset's configurations, define for one column."""

    def __init__(self, check: SodaCheck, column: str) -> None:
        self._check, self._name, self.value = check, column_name(column), column_sql(column)
        self.missing = [Fault(sql.is_null(self.value), {"not_null": self._name}), *self._forbidden("missing")]

    def is_missing(self) -> exp.Expr:
        return sql.any_of(*(fault.predicate for fault in self.missing))

    def invalid(self) -> list[Fault]:
        """Return the faults that make a value invalid, unless it is missing."""
        return [*self._required(), *self._ranges(), *self._forbidden("invalid")]

    def _setting(self, key: str) -> Any:
        configured = self._check.dataset.columns.get(self._name.lower(), {})
        own = self._check.get(key)
        return self._check.dataset.resolved(configured.get(key) if own is None else own)

    def _listed(self, key: str) -> tuple[exp.Expr, Rule] | None:
        if (given := self._setting(key)) is None:
            return None
        if isinstance(given, list) and key == "missing values":
            given = [item for item in given if item is not None]  # NULL is missing in any case
            if not given:
                return None
        if not isinstance(given, list) or not given or not all(isinstance(item, str) for item in given):
            raise ValueError(f"{key} must be a list of values with no null, like [a, b]")
        values = [meant(item) for item in given]
        return sql.is_in(self.value, list(map(sql.literal, values))), {"column": self._name, "values": values}

    def _patterns(self, word: str) -> Iterator[tuple[exp.Expr, str, str | None]]:
        """Yield the predicate, the regex and the format's name for `WORD regex` and for `WORD format`."""
        readers: dict[str, Callable[[str], str]] = {"regex": portable_regex, "format": self._format}
        for kind, read in readers.items():
            if (given := self._setting(f"{word} {kind}")) is None:
                continue
            if not isinstance(given, str):
                raise ValueError(f"{word} {kind} must be text; put it in quotes")
            regex = str(read(given))
            found = exp.RegexpLike(this=self.value.copy(), expression=sql.literal(regex))
            yield found, regex, given if kind == "format" else None

    def _format(self, name: str) -> str:
        if name not in _FORMATS:
            raise ValueError(f'the format "{name}" has no exact counterpart; give a regex in its place')
        self._check.advice.append(_FORMAT_ADVICE)
        return f"^(?:{_FORMATS[name]})$"

    def _forbidden(self, word: str) -> Iterator[Fault]:
        if listed := self._listed(f"{word} values"):
            yield Fault(listed[0], {"forbidden_values": listed[1]})
        for found, regex, _ in self._patterns(word):
            yield Fault(found, {"forbidden_pattern": {"column": self._name, "regex": regex}})

    def _required(self) -> Iterator[Fault]:
        if listed := self._listed("valid values"):
            yield Fault(sql.negate(listed[0]), {"accepted_values": listed[1]})
        for found, regex, format_ in self._patterns("valid"):
            pattern = {"format": format_} if format_ in FORMATS else {"regex": regex, "anywhere": True}
            yield Fault(sql.negate(found), {"matches": {"column": self._name, **pattern}})

    def _ranges(self) -> Iterator[Fault]:
        length = exp.Length(this=self.value.copy())
        for kind, value, keys in (
            ("range", self.value, ("valid min", "valid max")),
            ("length", length, ("valid min length", "valid max length")),
            ("length", length, ("valid length", "valid length")),
        ):
            low, high = (None if (end := self._setting(key)) is None else parse_number(end) for key in keys)
            if low is not None or high is not None:
                valid = Threshold(low, high)
                yield Fault(valid.broken_by(value), {kind: {"column": self._name, **valid.bounds()}})
