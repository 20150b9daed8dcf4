"""Failures, the incidents that they are grouped into, and the messages about them."""

from datetime import datetime, timedelta
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from dq_assets.model.records.symptom import Symptom
from dq_assets.model.severity import Severity
from dq_assets.model.values import Strict

Resolution = Literal["cleared", "merged", "released", "fixed", "expected", "false-alarm"]
ChannelList = Literal["page", "alert", "digest"]
Closing = Literal["fixed", "expected", "false-alarm"]
Occasion = Literal[
    "opened", "worse", "reopened", "reminder", "assigned", "acknowledged", "resolved", "suspect", "cleared", "digest"
]
# An answer that leaves the incident open, because a hold or another breach remains, is `answered`.
Action = Literal["acknowledged", "assigned", "noted", "answered", "closed", "reopened"]
SubjectKind = Literal["table", "source", "channel", "rules"]
# In place of a rule's id, for failures that no rule finds.
BUILD, RULE_FILES, SOURCE, CHANNEL, POLICY = "(build)", "(rule files)", "(source)", "(channel)", "(policy)"
HOLD = "(hold)"


class Level(IntEnum):
    """How urgently people are notified of an incident."""

    RECORD = 0
    DIGEST = 1
    ALERT = 2
    PAGE = 3

    def __str__(self) -> str:
        return self.name.lower()


class Subject(NamedTuple):
    """What is failing. A table may be called "source lake", so the label alone does not identify it."""

    kind: SubjectKind
    label: str

    @classmethod
    def table(cls, name: str) -> "Subject":
        return cls("table", name)

    @classmethod
    def source(cls, name: str) -> "Subject":
        return cls("source", f"source {name}")

    @classmethod
    def channel(cls, route: "Route") -> "Subject":
        return cls("channel", f"channel {route.team}/{route.channels}")

    @property
    def key(self) -> "Subject":
        """The subject with its label in lower case, for comparing."""
        return Subject(self.kind, self.label.lower())


# Rule files whose table is not known.
RULES = Subject("rules", "rules")


class _HasSubject(Strict):
    # The subject's label, which for a table is its name.
    table: str
    subject_kind: SubjectKind = "table"

    @property
    def subject(self) -> Subject:
        return Subject(self.subject_kind, self.table).key

    @property
    def is_about_a_table(self) -> bool:
        return self.subject_kind == "table"


# How long accepting a late table lasts. Without an end, a feed that died on a holiday would stay healthy for good.
LATENESS_ACCEPTED_FOR = timedelta(days=1)


class Failure(_HasSubject):
    """One rule of one subject, from when it starts to fail until no hold or failing row of it remains."""

    number: int = 0
    rule_id: str
    symptom: Symptom
    severity: Severity
    message: str
    opened_at: datetime
    ended_at: datetime | None = None
    # The oldest batch that is still wrong, which `message` describes. A failure that no rule found has none.
    batch_id: str | None = None
    first_batch_id: str | None = None
    # The batches that broke the rule most recently, oldest first.
    breaches: tuple[str, ...] = ()
    # The audit by its edited rule, whose verdict replaces those of earlier batches.
    rejudged_in: str | None = None
    # Whether its latest batch passed, and when it last failed anew after such a pass.
    has_passed: bool = False
    renewed_at: datetime | None = None
    # What a person's answer accepted and taught its monitor, which reopening the incident takes back.
    accepted_batches: tuple[str, ...] = ()
    marked_periods: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    # Other tables that its rule reads.
    reads: tuple[str, ...] = ()
    # For a failed build: the key of each partition whose last build failed, with the message.
    failed_builds: tuple[tuple[str, str], ...] = ()
    # Breaches in a row.
    streak: int = 1
    # It lasts while any of these is held.
    held_batches: tuple[str, ...] = ()
    last_held_at: datetime | None = None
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
    def batch_ids(self) -> tuple[str, ...]:
        known = (self.first_batch_id, *self.breaches, *self.held_batches, self.batch_id)
        return tuple(dict.fromkeys(filter(None, known)))

    @property
    def began_at(self) -> datetime:
        """The time at which the latest run of breaches began."""
        return self.renewed_at or self.opened_at

    @property
    def stops_data(self) -> bool:
        """Whether the failure keeps new data from reaching dependent tables."""
        return bool(self.held_batches) or self.symptom in ("late", "gone", "build")


class Route(Strict):
    """A channel, named in a way that holds no secret."""

    team: str
    channels: ChannelList
    # None stands for the log.
    reference: str | None = None
    is_pager: bool = False


class NotificationLog(Strict):
    """The record of what has been sent about an incident, and to whom."""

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
    # The incident's values of these names when they were last passed on.
    renewed_at: datetime | None = None
    acknowledged_at: datetime | None = None
    team: str | None = None


class Activity(Strict):
    """One line of an incident's history. Automatic changes have no `who`."""

    at: datetime
    who: str | None = None
    action: Action
    # To whom it was assigned, or the answer or resolution.
    detail: str | None = None
    note: str | None = None


class Incident(_HasSubject):
    """The failures that have one root cause. Its subject and rule are those of the root."""

    id: str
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
    # When it last failed anew, after a clean batch, while it was still open.
    renewed_at: datetime | None = None
    # The person or team that has it. A team of teams.yaml is also kept in `team`, and is then its owner.
    assignee: str | None = None
    team: str | None = None
    # Someone reopened it although no check fails, so only a person can close it.
    kept_open: bool = False
    # The other rules that failed at its root.
    other_rules: tuple[str, ...] = ()
    history: tuple[Activity, ...] = ()
    told: NotificationLog = NotificationLog()

    def after(self, activity: Activity, **changes: object) -> "Incident":
        """Return the incident with these changes, and the activity added to its history."""
        return self.model_copy(update={**changes, "history": (*self.history, activity)})

    def closed(self, answer: Activity, closing: Closing) -> "Incident":
        """Return the incident as closed by a person. If it had already cleared, it keeps that time."""
        how = {"resolution": closing, "resolved_by": answer.who, "note": answer.note, "kept_open": False}
        activity = answer.model_copy(update={"action": "closed"})
        return self.after(activity, resolved_at=self.resolved_at or answer.at, **how)

    def unlogged_closing(self) -> list[Activity]:
        """Return a history line for the closing, if the incident is closed and its history does not say so."""
        turns = [one.action for one in self.history if one.action in ("closed", "reopened")]
        if self.resolved_at is None or turns[-1:] == ["closed"]:
            return []
        who, detail = self.resolved_by, self.resolution
        return [Activity(at=self.resolved_at, who=who, action="closed", detail=detail, note=self.note)]

    def reopened(self, activity: Activity, **changes: object) -> "Incident":
        """Return the incident open and unacknowledged again. How it was closed stays in its history."""
        logged = self.model_copy(update={"history": (*self.history, *self.unlogged_closing())})
        afresh = ("resolved_at", "resolution", "resolved_by", "note", "acknowledged_at", "acknowledged_by")
        return logged.after(activity, **dict.fromkeys(afresh), **changes)

    @property
    def state(self) -> Literal["open", "acknowledged", "resolved"]:
        return "resolved" if self.resolved_at else "acknowledged" if self.acknowledged_at else "open"


class Mute(Strict):
    """A request to send no messages about matching failures until a given time."""

    number: int = 0
    # A table's name, where `*` stands for anything.
    pattern: str
    rule_id: str | None = None
    until: datetime
    reason: str
    who: str
    at: datetime
    # With this it silences one incident, and `pattern` only says where that is.
    incident_id: str | None = None

    def covers(self, failure: Failure, now: datetime) -> bool:
        names = (None, failure.rule_id, failure.rule_id.removeprefix(f"{failure.table}."))
        if now >= self.until or self.rule_id not in names:
            return False
        if self.incident_id:
            return failure.incident_id == self.incident_id
        if not failure.is_about_a_table and self.pattern != "*" and self.rule_id != failure.rule_id:
            return False  # a pattern such as "s*" was meant for tables, and not for "source lake"
        return fnmatchcase(failure.table.lower(), self.pattern.lower())


class Message(Strict):
    """A notification in plain text. Each sender escapes it for its own channel."""

    occasion: Occasion
    title: str
    body: str
    level: Level
    incident_ids: tuple[str, ...]
    # For a pager: the alerts that it triggers, acknowledges or ends, as the occasion says.
    dedup_keys: tuple[str, ...] = ()
    table: str | None = None
    subject_kind: SubjectKind = "table"
    link: str | None = None

    def parts_for(self, route: Route) -> list["Message"]:
        """Return the messages to send. A pager gets one for each alert, so that a retry does not repeat the others."""
        if route.is_pager and len(self.dedup_keys) > 1:
            return [self.model_copy(update={"dedup_keys": (key,)}) for key in self.dedup_keys]
        return [self]
