"""Computes the share of checks that passed, by domain, owner, dimension and table, day by day."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from dq_assets.reports.service_levels import State, Stretch, Window, timelines
from dq_assets.rules.rulebook import Rulebook
from dq_assets.store.rollups.scores import Counts
from dq_assets.store.store import Records

NO_OWNER = "(no owner)"
# Mildest first: a freshness rule's day is its worst state.
_STATES: tuple[State, ...] = ("on time", "not measured", "unknown", "late")
_COUNTED_AS = ("passed", "skipped", "errors", "failed")
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Day:
    day: date
    counts: Counts


@dataclass(frozen=True)
class Scorecard:
    name: str
    counts: Counts
    # Every day of the window, oldest first.
    trend: tuple[Day, ...]
    # The score of the last seven days, less that of the seven before, however short the window is.
    change: float | None

    @property
    def score(self) -> float | None:
        return self.counts.score


@dataclass(frozen=True)
class Scorecards:
    window: Window
    overall: Scorecard
    # Each has the lowest score first.
    domains: tuple[Scorecard, ...]
    owners: tuple[Scorecard, ...]
    dimensions: tuple[Scorecard, ...]


def scorecards(rulebook: Rulebook, records: Records, window: Window) -> Scorecards:
    """Return the window's scorecards. A freshness rule counts as one check a day, as only its changes are recorded."""
    read = _two_weeks_or_more(window)
    timed: dict[tuple[str, str, str], Counter[tuple[int, int]]] = defaultdict(Counter)
    for table, rule, stretches in timelines(rulebook, records, read):
        timed[table.domain, rule.owner or table.owner or "", rule.dimension].update(_worst(stretches, read).items())
    daily = {key: _daily(seen, read) for key, seen in timed.items()}
    cards = []
    for position, by in enumerate(("domain", "owner", "dimension")):
        rows = records.scores.by_group(by, read.first, read.last, domain=read.domain, owner=read.owner)
        rows += [(day, key[position], counts) for key, days in daily.items() for day, counts in days.items()]
        cards.append(_cards(rows, window))
    return Scorecards(window, _card("all", ((day, counts) for day, _, counts in rows), window), *cards)


def freshness_counts(stretches: Sequence[Stretch], window: Window, first: date, last: date) -> Counts:
    """Count a freshness rule as one check for each day from `first` to `last`, with that day's worst state."""
    days = range((first - window.first).days, (last - window.first).days + 1)
    ranks = Counter(rank for day, rank in _worst(stretches, window).items() if day in days)
    return sum((Counts(**{_COUNTED_AS[rank]: count}) for rank, count in ranks.items()), Counts())


def _two_weeks_or_more(window: Window) -> Window:
    return replace(window, days=max(window.days, 14))


def _worst(stretches: Sequence[Stretch], window: Window) -> dict[int, int]:
    """Return each day's worst state, as an index into `_STATES`, by the day's position in the window."""
    days: dict[int, int] = {}
    start = window.start
    for rank, one in sorted(((_STATES.index(one.state), one) for one in stretches), key=lambda pair: pair[0]):
        first, last = (one.start - start).days, (max(one.end - _TICK, one.start) - start).days
        days.update(dict.fromkeys(range(first, last + 1), rank))
    return days


def _daily(seen: Mapping[tuple[int, int], int], window: Window) -> dict[date, Counts]:
    days: dict[date, Counts] = defaultdict(Counts)
    for (day, rank), count in seen.items():
        days[window.first + timedelta(days=day)] += Counts(**{_COUNTED_AS[rank]: count})
    return days


def _card(name: str, rows: Iterable[tuple[date, Counts]], window: Window) -> Scorecard:
    read = _two_weeks_or_more(window)
    first = read.first
    days: dict[date, Counts] = {first + timedelta(days=number): Counts() for number in range(read.days)}
    for day, counts in rows:
        days[day] += counts
    trend = tuple(Day(day, counts) for day, counts in days.items())
    before, after = (sum((one.counts for one in week), Counts()).score for week in (trend[-14:-7], trend[-7:]))
    change = None if before is None or after is None else after - before
    shown = trend[-window.days :]
    return Scorecard(name, sum((one.counts for one in shown), Counts()), shown, change)


def _cards(rows: Iterable[tuple[date, str, Counts]], window: Window) -> tuple[Scorecard, ...]:
    groups: dict[str, list[tuple[date, Counts]]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for day, name, counts in rows:
        groups[spellings.setdefault(name.lower(), name)].append((day, counts))
    cards = [_card(name or NO_OWNER, own, window) for name, own in groups.items()]
    cards = [card for card in cards if card.counts != Counts()]
    return tuple(sorted(cards, key=lambda card: (card.score is None, card.score, card.name)))
