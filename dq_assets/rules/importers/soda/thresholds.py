"""SodaCL's thresholds, such as `< 5%` and `not between (1 and 5]`, as the values that pass."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.values import parse_number

_COMPARISON = re.compile(r"(<=|>=|!=|<>|==?|<|>) ?(.+)")
_BETWEEN = re.compile(r"(not )?between ?([\[(]?)(.+?) and (.+?)([\])]?)")


@dataclass(frozen=True)
class Threshold:
    """The values in a range or, with `outside`, all the others."""

    low: Decimal | None = None
    high: Decimal | None = None
    open_low: bool = False
    open_high: bool = False
    outside: bool = False

    def opposite(self) -> "Threshold":
        if self.low is None:
            return Threshold(low=self.high, open_low=not self.open_high)
        if self.high is None:
            return Threshold(high=self.low, open_high=not self.open_low)
        return replace(self, outside=not self.outside)

    def allows(self, value: int) -> bool:
        above = self.low is None or (value > self.low if self.open_low else value >= self.low)
        below = self.high is None or (value < self.high if self.open_high else value <= self.high)
        return (above and below) != self.outside

    @property
    def allows_only_zero(self) -> bool:
        """Whether 0 is the only count that passes."""
        return not self.outside and self.allows(0) and not self.allows(1)

    def bounds(self) -> dict[str, Any]:
        """Return the range as the options of a rule."""
        options = {"min": self.low, "max": self.high, "strict_min": self.open_low, "strict_max": self.open_high}
        return {key: value for key, value in options.items() if value is not None and value is not False}

    def broken_by(self, value: exp.Expr) -> exp.Expr:
        """Return the predicate that the value does not pass."""
        sides = ((self.low, exp.GT if self.open_low else exp.GTE), (self.high, exp.LT if self.open_high else exp.LTE))
        within = sql.all_of(*(sql.compare(value, by, sql.literal(end)) for end, by in sides if end is not None))
        return within if self.outside else sql.negate(within)


def _number(text: str) -> Decimal:
    return parse_number(text.removesuffix("%").strip())  # the sign is only for the reader: 5% is 5


def parse_threshold(text: str, read: Callable[[str], Decimal] = _number) -> Threshold:
    """Return the values for which the comparison is true, or raise ValueError."""
    text = " ".join(text.split())
    if match := _BETWEEN.fullmatch(text):
        low, high = read(match[3].strip()), read(match[4].strip())
        if low > high:
            raise ValueError(f'"{text}" has its greater end first; swap the ends')
        return Threshold(low, high, match[2] == "(", match[5] == ")", outside=bool(match[1]))
    if not (match := _COMPARISON.fullmatch(text)):
        raise ValueError(f'"{text}" is not a threshold; write it like "> 0" or "between 1 and 5"')
    sign, value = match[1], read(match[2])
    if sign in ("<", "<="):
        return Threshold(high=value, open_high=sign == "<")
    if sign in (">", ">="):
        return Threshold(low=value, open_low=sign == ">")
    return Threshold(value, value, outside=sign in ("!=", "<>"))
