"""Decides which of a catalog's tables and namespaces the sensor asks about in one tick."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from dq_assets.model.table import TableSpec
from dq_assets.stats.rhythm import SAME_LOAD, learn
from dq_assets.tables.polled import ROUND

# Under 10, since a tick can overrun by a few requests, which the next one makes up for.
REQUESTS_A_SECOND = 9.5
TICK_SECONDS = 15
# With ticks up to 20 s apart, a round of this length sees a commit within a minute.
TIER_1_SECONDS = 40
# The longest rounds of tier 1 and of the others that keep the promises, with room for what a tick rounds off.
PROMISED_SECONDS = 58, 870
# A new table may have to wait for its namespace to be found, and then for its own turn.
LISTING_SECONDS = 600
# A namespace is asked for its tables, and for the namespaces in it.
LISTING_REQUESTS = 2


@dataclass(frozen=True)
class Demand:
    """How many tier-1 tables, other tables and namespaces there are to ask about."""

    first: int
    others: int
    namespaces: int

    @property
    def fits_a_tick(self) -> bool:
        """Return whether all can be asked about in every tick, with half of the requests to spare."""
        return self.first + self.others + self.namespaces * LISTING_REQUESTS <= REQUESTS_A_SECOND * TICK_SECONDS / 2

    @property
    def listing_rate(self) -> float:
        return min(self.namespaces * LISTING_REQUESTS / LISTING_SECONDS, REQUESTS_A_SECOND / 4)

    @property
    def wanted_rate(self) -> float:
        return self.first / TIER_1_SECONDS + self.others / ROUND.total_seconds() + self.listing_rate

    def rates(self, limit: float) -> tuple[float, float]:
        """Return the requests a second for tier 1 and for the others. Neither can take the other's half."""
        limit = max(limit - self.listing_rate, limit / 2)
        first, others = self.first / TIER_1_SECONDS, self.others / ROUND.total_seconds()
        return min(first, max(limit - others, limit / 2)), min(others, max(limit - first, limit / 2))

    def shortfall(self, limit: float) -> str | None:
        """Say how late commits are seen, if there are too many tables for the promised times."""
        first, others = (
            count / rate if count else 0
            for count, rate in zip((self.first, self.others), self.rates(limit), strict=True)
        )
        if first <= PROMISED_SECONDS[0] and others <= PROMISED_SECONDS[1]:
            return None
        return (
            f"{self.first:,} tier-1 tables and {self.others:,} others are too many for 10 requests a second, so a "
            f"commit may go unseen for {ceil(first)} s on tier 1 and {ceil(others / 60)} minutes on the others; "
            "move tables to a lower tier, or leave some out with exclude in dq.yaml"
        )


def tables_in_turn(
    first: Sequence[str], others: Sequence[str], rates: tuple[float, float], seconds: float
) -> list[str]:
    """Return the tables to ask about for a tick of this length, in the order in which its requests are spent.

    Each list starts with the table that has waited longest.
    """
    of_first, of_others = (ceil(rate * seconds) for rate in rates)
    # Spread evenly, so that a tick which is cut short starves neither round.
    places = [(at / of_first, name) for at, name in enumerate(first[:of_first])]
    places += [(at / of_others, name) for at, name in enumerate(others[:of_others])]
    return [name for _, name in sorted(places)]


def likely_times(table: TableSpec, loads: Sequence[datetime]) -> list[tuple[float, float]]:
    """Return the spans, as timestamps, in which a commit is likely: just after the last load, and around the next."""
    if not loads:
        return []
    spans = [(loads[-1], loads[-1] + SAME_LOAD)]
    if rhythm := learn(loads, table.zone, ()):
        expected = rhythm.calendar.after(loads[-1], rhythm.usual)
        margin = min(max(rhythm.usual / 10, timedelta(minutes=5)), timedelta(hours=1))
        spans.append((expected - margin, expected + margin))
    return [(start.timestamp(), end.timestamp()) for start, end in spans]
