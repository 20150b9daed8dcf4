"""Keeps each table's checkpoint, schemas and due times, which change only through the methods of `States`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import sqlalchemy as sa

from dq_assets.model.columns.schema_changes import accepting, drift
from dq_assets.model.names import TableName
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.records.contents import Contents
from dq_assets.model.selection import columns_in, columns_lost
from dq_assets.model.table import Rule, TableSpec
from dq_assets.store.queries import TABLE, Queries
from dq_assets.store.schema import keys, table_states

if TYPE_CHECKING:
    from dq_assets.tables.base import TableVersion

# A checkpoint that no source knows, so that the next audit reads the whole table.
LOST_CHECKPOINT = "lost"
_COLUMNS = [column.label(column.key) for column in table_states.c]
_OF_TABLE = sa.select(*_COLUMNS).where(table_states.c.table == TABLE)
_LARGE = ("accepted_schema", "seen_schema", "column_ids", "contents", "checkpoint", "loads", "scheduled_verdicts")


@dataclass(frozen=True)
class TableState:
    table: str

    # The checkpoint: the version that dependants read, and where the next audit of other writers' commits starts.
    audited_version: str | None = None
    audited_at: datetime | None = None
    last_batch_id: str | None = None
    checkpoint: str | None = None
    # The table at the checkpoint.
    seen_schema: pa.Schema | None = None
    column_ids: dict[str, str] | None = None
    contents: Contents | None = None
    # The key of the oldest partition that was audited, if the first audit left out older ones.
    audited_from: str | None = None
    # The fingerprints, by id, of the rules that have judged every audited row.
    judged_rules: dict[str, str] | None = None

    accepted_schema: pa.Schema | None = None
    # Columns whose drop or new type was accepted, and is not yet in the table.
    accepted_breaks: list[str] | None = None

    # The latest verdict of each scheduled check, when the table was loaded, and the last period judged at its end.
    scheduled_verdicts: dict[str, str] | None = None
    loads: list[str] | None = None
    monitored_period: str | None = None

    # What the last poll saw. The table is not audited while that is unchanged and `due_at` has not passed.
    change_token: str | None = None
    due_at: datetime | None = None
    overdue_at: datetime | None = None
    retired: bool | None = None

    # Work that has begun and may have been cut short.
    unfinished_since: datetime | None = None
    owes_review: bool | None = None
    is_copying: bool | None = None

    def untried(self, table: TableSpec) -> list[Rule]:
        """Return the table's rules that are new or edited, and so have not judged every audited row."""
        judged, today = self.judged_rules or {}, table.rule_fingerprints
        return [rule for rule in table.rules if judged.get(rule.id) != today[rule.id]]

    def has_lost_values(self, version: "TableVersion") -> bool:
        """Return whether a column was dropped, retyped, or replaced by another of its name since the checkpoint."""
        broken = self.seen_schema is not None and any(one.breaks for one in drift(self.seen_schema, version.schema))
        return broken or not (self.column_ids or {}).items() <= version.column_ids.items()


class States(Queries):
    def get(self, table: str) -> TableState:
        rows = self._rows(_OF_TABLE, table_name=table)
        if not rows:
            return TableState(TableName(table))
        (row,) = rows
        row["contents"] = row["contents"] and Contents.model_validate(row["contents"])
        return TableState(**row)

    def all(self) -> dict[str, TableState]:
        """Return every table's state by name, without the large fields: schemas, contents, checkpoint and loads."""
        query = sa.select(*(column for column in _COLUMNS if column.name not in _LARGE))
        return {row["table"]: TableState(**row) for row in self._rows(query)}

    def schemas(self, table: str | None = None) -> dict[str, list[pa.Schema]]:
        """Return the schema at the checkpoint and then the accepted one, where known, for one table or for all."""
        query = sa.select(*table_states.c["table", "seen_schema", "accepted_schema"])
        rows = self._connection.execute(query.where(table_states.c.table == table) if table else query)
        return {name: known for name, *both in rows if (known := [one for one in both if one is not None])}

    def _set(self, table: str, **values: Any) -> None:
        self._upsert(table_states, table=table, **values)

    # Work begins.

    def begin_watch(self, table: str, now: datetime) -> None:
        """Record that a watch pass has begun on the table, so that the sensor pauses if the pass crashes."""
        self._set(table, unfinished_since=now)

    def request_review(self, table: str, now: datetime) -> None:
        """Make the table due for a review of all its findings. Call it before work that a crash could cut short."""
        self._make_due(table, now, owes_review=True)

    def begin_copy(self, table: str, now: datetime) -> None:
        """Record that an audit is copying rows to quarantine, so that the next one can undo an unfinished copy."""
        self._make_due(table, now, is_copying=True)

    def begin_write(self, table: TableSpec, now: datetime, *, creates_table: bool) -> None:
        """Record that the gate is about to commit rows which the table's current rules have judged."""
        state = self.get(table.name)
        was_dropped = creates_table and state.checkpoint is not None
        lost = {"checkpoint": LOST_CHECKPOINT} if was_dropped else {}
        self._make_due(table.name, now, owes_review=True, judged_rules=_with_new_rows(state, table), **lost)

    def lateness_accepted(self, table: str, until: datetime) -> None:
        """Have the scheduled checks run when the acceptance ends, even if nothing is written by then."""
        self._make_due(table, until)

    def _make_due(self, table: str, now: datetime, **values: Any) -> None:
        # An earlier time stays, since it tells for how long the table has gone unwatched.
        self._set(table, due_at=min(self.get(table).due_at or now, now), **values)

    # The checkpoint moves.

    def commits_audited(self, table: TableSpec, version: "TableVersion", batch_id: str | None, now: datetime) -> None:
        """Move the checkpoint past other writers' audited commits. `batch_id` is None if they changed no row."""
        state = self.get(table.name)
        values = _checkpoint(state, table, version, _with_new_rows(state, table) if batch_id else state.judged_rules)
        if batch_id:
            values |= {"audited_at": now, "last_batch_id": batch_id}
        if not state.accepted_breaks:  # else the accepted schema is ahead of the table's
            values["accepted_schema"] = accepting(state.accepted_schema or version.schema, version.schema)
        self._set(table.name, **values, is_copying=False)

    def landed(self, table: TableSpec, version: "TableVersion", batch_id: str, now: datetime) -> None:
        """Move the checkpoint to the version that a publish or a rollback of this batch left."""
        state = self.get(table.name)
        values = _checkpoint(state, table, version, state.judged_rules)
        if state.checkpoint == LOST_CHECKPOINT:  # the next audit has yet to see what went with the dropped table
            del values["checkpoint"]
        accepted = {"accepted_schema": _accepted_on_landing(state, table, version.schema), "accepted_breaks": None}
        self._set(table.name, **values, **accepted, audited_at=now, last_batch_id=batch_id)

    def lose_checkpoint(self, table: str) -> None:
        """Make the next audit read the whole table, because what has changed since the last one is unknown."""
        self._set(table, checkpoint=LOST_CHECKPOINT)

    def contents_known(self, table: str, contents: Contents | None) -> None:
        """Save where the table has rows at its checkpoint. With None, that is worked out again."""
        self._set(table, contents=contents and contents.model_dump(mode="json"))

    def audits_reach(self, table: str, oldest: str | None) -> None:
        """Save the key of the oldest audited partition, or None if no partition was left out."""
        self._set(table, audited_from=oldest)

    # Rules have judged.

    def rules_judged(self, table: TableSpec, rules: Sequence[Rule]) -> None:
        """Record that these rules have judged every audited row."""
        self._set(table.name, judged_rules=_also_judged(self.get(table.name), table, rules))

    def forget_rules(self, table: TableSpec, rules: Collection[Rule]) -> None:
        """Make these rules judge every audited row again."""
        self._set(table.name, judged_rules=_without(self.get(table.name).judged_rules, rules))

    def scheduled_checks_judged(
        self,
        table: TableSpec,
        verdicts: Mapping[str, str],
        *,
        due_at: datetime | None,
        overdue_at: datetime | None,
        reviewed: bool,
        loads: Sequence[datetime] | None,
    ) -> None:
        """Save the scheduled checks' verdicts and when the table is next due. `reviewed` ends a requested review."""
        state = self.get(table.name)
        values: dict[str, Any] = {"scheduled_verdicts": verdicts, "due_at": due_at, "overdue_at": overdue_at}
        if loads is not None:  # else the table could not be opened
            values["loads"] = [load.isoformat() for load in loads]
            values["judged_rules"] = _also_judged(state, table, [rule for rule in table.rules if rule.is_scheduled])
        self._set(table.name, **values, owes_review=bool(state.owes_review) and not reviewed)

    def period_monitored(self, table: str, period: str) -> None:
        """Record the last period that the monitors have judged because it ended."""
        self._set(table, monitored_period=period)

    # A watch pass ends.

    def end_watch(self, table: str, change_token: str, *, exists: bool) -> None:
        """Save the change token that the watch pass saw. A retired table that exists again is no longer retired."""
        self._set(table, change_token=change_token, unfinished_since=None, **({"retired": False} if exists else {}))

    def end_watch_unbuilt(self, table: str) -> None:
        """End the watch pass on a table that does not exist, and is not expected to yet."""
        self._set(table, change_token=None, unfinished_since=None, owes_review=False, due_at=None)

    # A person decides.

    def accept_schema(self, table: str, schema: pa.Schema, pending: list[str] | None) -> None:
        """Save the schema that a person accepted. `pending` names the columns that change with the next publish."""
        self._set(table, accepted_schema=schema, accepted_breaks=pending)

    def retire(self, table: str) -> None:
        """Forget all about a table that is gone for good."""
        self._delete(table_states, table_states.c.table == table)
        self._set(table, retired=True)

    def note_poll(self, now: datetime) -> None:
        """Record the time of a poll, since one that finds nothing to do leaves no other sign of life."""
        self._upsert(keys, name="last poll", value=now.isoformat())

    def last_poll(self) -> datetime | None:
        noted = self._value("last poll")
        return datetime.fromisoformat(noted) if noted else None


def _checkpoint(
    state: TableState, table: TableSpec, version: "TableVersion", judged: dict[str, str] | None
) -> dict[str, Any]:
    if state.has_lost_values(version):  # that is a change of every row
        judged = _without(judged, [rule for rule in table.rules if not rule.is_scheduled])
    elif (seen := state.seen_schema) is not None:  # a column that a rule has come to select is judged on old rows too
        selecting = (rule for rule in table.rules if rule.selects_columns)
        if widened := [rule for rule in selecting if columns_in(rule, seen) != columns_in(rule, version.schema)]:
            judged = _without(judged, widened)
    return {
        "audited_version": version.version,
        "checkpoint": version.checkpoint,
        "seen_schema": version.schema,
        "column_ids": version.column_ids,
        "judged_rules": judged,
    }


def _accepted_on_landing(state: TableState, table: TableSpec, schema: pa.Schema) -> pa.Schema:
    """Return the landed schema, with the selected columns that another writer took away and no person has let go."""
    accepted, seen = state.accepted_schema, state.seen_schema
    if accepted is None or seen is None or state.accepted_breaks:
        return schema
    lost = {name.lower() for rule in table.rules for name in columns_lost(rule, accepted, seen)}
    kept = {field.name.lower(): field for field in accepted if overlaps(field.name, lost)}
    return pa.schema(({field.name.lower(): field for field in schema} | kept).values()) if kept else schema


def _with_new_rows(state: TableState, table: TableSpec) -> dict[str, str] | None:
    """Return the rules that have judged every audited row, once rows judged by today's rules are among them."""
    if state.checkpoint is None:
        return {rule.id: table.rule_fingerprints[rule.id] for rule in table.rules if not rule.is_scheduled}
    return state.judged_rules and _also_judged(state, table, ())


def _also_judged(state: TableState, table: TableSpec, rules: Sequence[Rule]) -> dict[str, str]:
    today = table.rule_fingerprints
    return dict((state.judged_rules or {}).items() & today.items()) | {rule.id: today[rule.id] for rule in rules}


def _without(judged: dict[str, str] | None, rules: Collection[Rule]) -> dict[str, str]:
    forgotten = {rule.id for rule in rules}
    return {id_: fingerprint for id_, fingerprint in (judged or {}).items() if id_ not in forgotten}
