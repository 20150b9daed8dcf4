"""Failures, the incidents that they are grouped into, and the messages about them."""

from datetime import datetime
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Literal

from dq_assets.model.severity import Severity
from dq_assets.model.values import Strict

# What a failure is a sign of, which decides what can explain it.
Symptom = Literal["late", "gone", "thin", "surge", "nulls", "repeats", "orphans", "values", "schema", "error", "build"]
Resolution = Literal["cleared", "merged", "released", "fixed", "expected", "false-alarm"]
ChannelList = Literal["page", "alert", "digest"]
Occasion = Literal["opened", "worse", "reopened", "reminder", "resolved", "suspect", "cleared", "digest"]
# In place of a rule's id, for failures that no rule finds.
BUILD, RULE_FILES, SOURCE, CHANNEL, POLICY = "(build)", "(rule files)", "(source)", "(channel)", "(policy)"


class Level(IntEnum):
    """How loudly people are told."""

    RECORD = 0
    DIGEST = 1
    ALERT = 2
    PAGE = 3

    def __str__(self) -> str:
        return self.name.lower()


class Failure(Strict):
    """One rule of one table, from when it starts to fail until it stops."""

    number: int = 0
    table: str
    rule_id: str
    symptom: Symptom
    severity: Severity
    message: str
    opened_at: datetime
    ended_at: datetime | None = None
    # Of its latest verdict. A failure that no rule found, such as a failed build, has none.
    batch_id: str | None = None
    first_batch_id: str | None = None
    columns: tuple[str, ...] = ()
    # Other tables that its rule reads.
    reads: tuple[str, ...] = ()
    # Breaches in a row.
    streak: int = 1
    # It lasts while any of these is held.
    held_batches: tuple[str, ...] = ()
    # Whether its rows were kept from readers, by a hold or a quarantine.
    withheld: bool = False
    was_released: bool = False
    tier: int = 2
    # The rule's own owner.
    owner: str | None = None
    # From a table in `mode: observe`.
    observed: bool = False
    incident_id: str | None = None

    @property
    def stops_data(self) -> bool:
        return bool(self.held_batches) or self.symptom in ("late", "gone", "build")


class Route(Strict):
    """A channel, named in a way that holds no secret."""

    team: str
    channels: ChannelList
    # None stands for the log.
    reference: str | None = None
    is_pager: bool = False


class Told(Strict):
    """What people have heard of an incident."""

    level: Level = Level.RECORD
    severity: Severity = Severity.LOW
    at: datetime | None = None
    first_at: datetime | None = None
    reminders: int = 0
    # Kept, since a resolve must go where the trigger went even if the owner has changed.
    routes: tuple[Route, ...] = ()
    dedup_keys: tuple[str, ...] = ()
    consumers: tuple[Route, ...] = ()
    is_open: bool = False
    in_digest: bool = False


class Incident(Strict):
    id: str
    # Of its root failure.
    table: str
    rule_id: str
    message: str
    owner: str
    severity: Severity
    level: Level
    opened_at: datetime
    observed: bool = False
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    resolved_at: datetime | None = None
    resolution: Resolution | None = None
    resolved_by: str | None = None
    note: str | None = None
    merged_into: str | None = None
    # How often it came back soon after it had cleared.
    flaps: int = 0
    told: Told = Told()

    @property
    def state(self) -> Literal["open", "acknowledged", "resolved"]:
        return "resolved" if self.resolved_at else "acknowledged" if self.acknowledged_at else "open"


class Mute(Strict):
    number: int = 0
    # A table's name, where `*` stands for anything.
    pattern: str
    rule_id: str | None = None
    until: datetime
    reason: str
    who: str
    at: datetime

    def covers(self, failure: Failure, now: datetime) -> bool:
        names = (None, failure.rule_id, failure.rule_id.removeprefix(f"{failure.table}."))
        return now < self.until and self.rule_id in names and fnmatchcase(failure.table.lower(), self.pattern.lower())


class Message(Strict):
    """Plain text. Each sender escapes it for its own channel."""

    occasion: Occasion
    title: str
    body: str
    level: Level
    incident_ids: tuple[str, ...]
    # For a pager: the alerts that it triggers or, when the occasion is `resolved`, ends.
    dedup_keys: tuple[str, ...] = ()
    table: str | None = None
    link: str | None = None
