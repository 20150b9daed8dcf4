"""Decides from a warehouse's catalog how much of a table a poll must read: none, its recent rows, or all."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from pydantic import BaseModel

from dq_assets.engines.warehouse.adapter import TableCounters
from dq_assets.tables.sql.content import Window

# With fewer rows, a table is compared whole rather than left to counters that may lag or do not fit it.
QUICK_SCAN_ROWS = 1_000_000


class Reading(BaseModel, frozen=True):
    """What the catalog said before a scan began, so that the scan saw all that it stands for."""

    at: datetime
    # The source's change token; empty if it has none.
    commits: str = ""
    counters: TableCounters | None = None
    # How many rows the table had after the scan.
    rows: int = 0
    # Whether a poll read only the recent rows, and found them unchanged.
    found_nothing: bool = False


class Readings(BaseModel, frozen=True):
    last: Reading
    # Of the last scan that read every row.
    whole: Reading
    is_view: bool = False

    @property
    def needs_commit(self) -> bool:
        """Whether the table stays the same for as long as its source's change token does."""
        return self.last.counters.needs_commit if self.last.counters else not self.is_view

    @property
    def misses_rows(self) -> bool:
        """Whether more rows were inserted than scans have found, as when their watermark was too old.

        For a view, the inserts are those into the tables that it reads. They say nothing of one that filters or groups
        rows, so a large one is left to the slower comparison.
        """
        now, then = self.last.counters, self.whole.counters
        if now is None or then is None:
            return False
        if now.is_view and then.inserted >= QUICK_SCAN_ROWS and then.inserted > self.whole.rows:
            return now.inserted < then.inserted
        return not 0 <= now.inserted - then.inserted <= self.last.rows - self.whole.rows

    def caught_up(self, now: Reading) -> "Readings":
        """Give today's counters to the scans since which nothing has committed, since they saw what was counted."""
        unmoved = {name: one for name in ("last", "whole") if (one := getattr(self, name)).commits == now.commits}
        counted = {name: one.model_copy(update={"counters": now.counters}) for name, one in unmoved.items()}
        return self.model_copy(update=counted)


class Need(Enum):
    NOTHING = auto()
    RECENT_ROWS = auto()
    # The recent partitions will not do, since nothing would show a row that was put in an old one.
    ROWS_PAST_WATERMARK = auto()
    ALL_ROWS = auto()

    def is_met_by(self, window: Window | None) -> bool:
        if window is None or self is Need.ALL_ROWS:
            return False
        return window.is_watermark or self is not Need.ROWS_PAST_WATERMARK


@dataclass(frozen=True)
class Situation:
    now: Reading
    # Whether someone waits for the answer, as opposed to a sensor, which will ask again.
    is_prompt: bool
    may_lag: bool
    # Whether the table has been scanned in this `poll_every`.
    was_just_read: bool
    # Scans of all rows that are older than this are repeated. None if the poll's budget for that is spent.
    compare_before: datetime | None

    @property
    def counters_tell(self) -> bool:
        """Whether any change shows in the table's counters: by now or, for a sensor, soon."""
        return bool(self.now.counters and self.now.counters.is_counted and not (self.is_prompt and self.may_lag))

    def need(self, known: Readings | None) -> Need:
        now = self.now
        if self.was_just_read and not (self.is_prompt and now.commits):
            return Need.NOTHING
        if known is None or _rewritten(now) != _rewritten(known.whole) or known.misses_rows:
            return Need.ALL_ROWS
        changes_unseen = not (now.commits and known.needs_commit)
        is_overdue = self.compare_before is not None and known.whole.at <= self.compare_before
        if is_overdue and (changes_unseen or now.commits != known.whole.commits):
            return Need.ALL_ROWS
        may_have_changed = (
            now.counters != known.last.counters
            or (now.commits != known.last.commits and not self.counters_tell)
            or (changes_unseen and not self.was_just_read)
        )
        if not may_have_changed:
            return Need.NOTHING
        if now.counters and (now.counters.is_view or not self.counters_tell):
            return Need.ROWS_PAST_WATERMARK
        return Need.RECENT_ROWS


def _rewritten(reading: Reading) -> str | None:
    return reading.counters.rewritten if reading.counters else None
