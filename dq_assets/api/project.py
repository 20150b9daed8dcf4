"""Provides `dq_assets.Project`, through which any job can publish, watch and inspect tables."""

import logging
import os
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dq_assets.backfills.building import build_partitions
from dq_assets.backfills.publishing import publish_data
from dq_assets.batches import bad_rows, batch_rows
from dq_assets.batches.batch_rows import list_batches, published_rows, quarantined_rows
from dq_assets.batches.user_queries import run_query
from dq_assets.cleanup.run import cleanup
from dq_assets.diffs.diffing import diff
from dq_assets.diffs.report import Diff
from dq_assets.diffs.request import Request
from dq_assets.explain.explaining import DEFAULT_ROWS, explain
from dq_assets.explain.explanation import Explanation
from dq_assets.gate import overrides
from dq_assets.gate.release import release
from dq_assets.gate.rollback import Rollback, rollback
from dq_assets.incidents import actions, mutes
from dq_assets.incidents.delivery import alert_pass
from dq_assets.incidents.feedback import Breach, give_feedback
from dq_assets.model.columns.schema_changes import Change
from dq_assets.model.errors import BlockedError, DataError
from dq_assets.model.records.backtest import Backtest
from dq_assets.model.records.batch import Batch, Health, Outcome
from dq_assets.model.records.cleanup import Cleanup, Erasure
from dq_assets.model.records.history import Mark
from dq_assets.model.records.incident import Closing, Incident, Mute
from dq_assets.model.result import Report
from dq_assets.monitors.backtest import backtest
from dq_assets.polling.discovery import Discovery, discover, retire, retire_rules
from dq_assets.polling.passes import watch, watch_table
from dq_assets.project.backoff import backing_off
from dq_assets.project.session import open_session
from dq_assets.project.workspace import Workspace
from dq_assets.replay.corrections import Correction
from dq_assets.replay.replay import replay
from dq_assets.status.queries import project_status, reasons_not_to_read, table_health
from dq_assets.store.databases.dry_run import without_migrating
from dq_assets.why.diagnosing import why
from dq_assets.why.diagnosis import Diagnosis

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

    from dq_assets.results.export import Export

log = logging.getLogger("dq_assets")


class Project:
    """A folder with `rules/` and, optionally, `dq.yaml`. Edited files take effect on the next call."""

    def __init__(self, root: str | os.PathLike[str] = ".", *, env: str | None = None) -> None:
        """Open the project in the environment `env`, which is by default that of `DQ_ENV`."""
        self._workspace = Workspace(os.fspath(root), env=env)

    @property
    def workspace(self) -> Workspace:
        """The project's rules, store and sources, with the files as they are now."""
        return self._workspace.refresh()

    @property
    def catalog(self) -> "Catalog":
        """The default source's PyIceberg catalog."""
        from dq_assets.tables.iceberg.source import IcebergSource

        workspace = self.workspace
        source = workspace.source(workspace.settings.default_source)
        if not isinstance(source, IcebergSource):
            raise DataError("the default source is not an Iceberg catalog")
        return source.catalog

    def publish(
        self,
        table: str,
        data: Any,
        partition: date | str | None = None,
        idempotency_key: str | None = None,
        *,
        now: datetime | None = None,
        by_partition: bool | None = None,
    ) -> Outcome:
        """Check a frame or files, and publish or hold them. A hold is returned as an outcome, and raises nothing.

        Each partition is a batch of its own, and a Backfill is returned, if `partition` is a range such as
        "2026-05-01..2026-05-31", if `by_partition` is set, or if the data replaces several partitions.
        """
        workspace = self.workspace
        spec = workspace.usable(table)
        if not spec.is_described:
            raise DataError(
                f'{spec.name} is written by someone else; to write it from here, add a file with "table: {spec.name}"'
            )
        key = None if idempotency_key is None else str(idempotency_key)
        if key is not None and not key.strip():  # an unset variable would make every later batch a retry of the first
            raise DataError("the idempotency key is empty; give each batch a key of its own, or give none")
        return publish_data(workspace, spec, data, partition, key, by_partition, now)

    def build(self, table: str, partition: date | str | None = None, *, now: datetime | None = None) -> Outcome:
        """Run a table's `query:` through the gate. Raises BlockedError while an input is held.

        For a range of partitions it returns a Backfill, and raises only if none of them could be built.
        """
        return build_partitions(self.workspace, table, partition, now)

    def promote(
        self, table: str, branch: str | None = None, *, wap_id: str | None = None, now: datetime | None = None
    ) -> Outcome:
        """Check what a job wrote to an Iceberg branch, or staged under a `wap.id`, and move main to it or hold it.

        By default the branch is the table's `audit_branch`. Raises DataError if its commits conflict with main's.
        """
        from dq_assets.promotion import on_demand  # loads PyIceberg

        workspace = self.workspace
        spec = workspace.usable(table)
        with backing_off(workspace, spec.name, now), open_session(workspace, spec, now) as session:
            return on_demand.promote(session, branch, None if wap_id is None else str(wap_id))

    def watch(self, now: datetime | None = None, tables: Sequence[str] | None = None) -> list[Report]:
        """Do once what the sensors do: find new tables, audit new commits, check freshness and send alerts.

        Returns a report for each table that was audited. Raises DataError at the end if a source could not be reached.
        """
        done = watch(self.workspace, now, only=tables)
        alerts = alert_pass(self._workspace, now)
        for line in [f"{message.title}\n{message.body}" for message in alerts.messages] + alerts.faults:
            log.warning("%s", line)
        if done.faults:
            raise DataError("; ".join(done.faults.values()))
        return [outcome.report for outcome in done.outcomes]

    def feedback(
        self,
        table: str,
        kind: Mark,
        partition: date | str | None = None,
        rule: str | None = None,
        reason: str = "",
        by: str | None = None,
    ) -> list[Breach]:
        """Mark a monitor's breach as a `holiday`, a `one-off`, the `new-normal` or a `false-alarm`."""
        return give_feedback(self.workspace, table, kind, partition=partition, rule=rule, reason=reason, who=by)

    def backtest(
        self, table: str, days: int = 90, rules: str | os.PathLike[str] | None = None, *, now: datetime | None = None
    ) -> Backtest:
        """Return what the table's rules, or those of a draft file, would have flagged. Nothing is recorded."""
        return backtest(self.workspace, table, days, Path(rules) if rules else None, now)

    def incidents(self, since: datetime | None = None, now: datetime | None = None) -> list[Incident]:
        """Return the unresolved incidents, or with `since` all that were open after that time, newest first."""
        return [group.incident for group in actions.list_incidents(self.workspace, since, now)]

    def ack(
        self, incident_id: str, by: str | None = None, now: datetime | None = None, *, note: str | None = None
    ) -> Incident:
        """Acknowledge an incident, or take it over from someone else. Its reminders stop."""
        return actions.acknowledge(self.workspace, incident_id, by, now, note=note)

    def assign(
        self, incident_id: str, to: str, by: str | None = None, now: datetime | None = None, *, note: str | None = None
    ) -> Incident:
        """Hand an incident to a person, or to a team of teams.yaml."""
        return actions.assign(self.workspace, incident_id, to, by, now, note=note)

    def note(self, incident_id: str, text: str, by: str | None = None, now: datetime | None = None) -> Incident:
        """Add a note to an incident, open or closed."""
        return actions.add_note(self.workspace, incident_id, text, by, now)

    def resolve(
        self,
        incident_id: str,
        closing: Closing,
        because: Mark | None = None,
        by: str | None = None,
        now: datetime | None = None,
        *,
        note: str | None = None,
    ) -> Incident:
        """Close an incident, unless a hold keeps it open. `fixed` raises DataError while the data is still wrong."""
        closed = actions.resolve(self.workspace, incident_id, closing, mark=because, reason=note, who=by, now=now)
        return closed.incident

    def reopen(
        self, incident_id: str, by: str | None = None, now: datetime | None = None, *, note: str | None = None
    ) -> Incident:
        """Open a closed incident again. Rows that were accepted when it was closed become suspect again."""
        return actions.reopen(self.workspace, incident_id, by, now, note=note)

    def mute(
        self,
        target: str,
        duration: str,
        reason: str,
        rule: str | None = None,
        by: str | None = None,
        now: datetime | None = None,
    ) -> Mute:
        """Silence the alerts of a table, a pattern of tables or an incident. Checks and holds go on as before."""
        return mutes.mute(self.workspace, target, duration, reason, rule=rule, who=by, now=now)

    def export(self, now: datetime | None = None) -> "Export":
        """Bring the `dq` tables up to date, then remove exported records older than `results.keep` from the store."""
        from dq_assets.results import export, retention

        done = export.export(self.workspace, now)
        retention.prune(self._workspace, now)
        return done

    def cleanup(
        self, tables: Sequence[str] | None = None, now: datetime | None = None, *, dry_run: bool = False
    ) -> Cleanup:
        """Remove leftover files and old held and quarantined rows. Raises DataError at the end if a table failed."""
        with without_migrating(dry_run):
            done = cleanup(self.workspace, [tables] if isinstance(tables, str) else tables, now, dry_run=dry_run)
        if done.faults:
            raise DataError("; ".join(done.faults.values()))
        return done

    def erase(
        self,
        table: str,
        key: Mapping[str, object],
        reason: str = "erased",
        by: str | None = None,
        *,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase the rows with this key for good from the table's quarantine, its history and held batches."""
        from dq_assets.cleanup.erasure import erase

        with without_migrating(dry_run):
            return erase(self.workspace, table, key, reason, by, dry_run=dry_run)

    def discover(self) -> Discovery:
        """List the tables of each source in discovered.json, and return which are new and which have vanished."""
        return discover(self.workspace)

    def retire(self, table: str, reason: str, by: str | None = None, *, rules: bool = False) -> None:
        """Stop expecting a table that has vanished or, with `rules`, the rules of files that no longer describe it."""
        (retire_rules if rules else retire)(self.workspace, table, reason, by)

    def read(self, table: str) -> pa.Table:
        """Return the rows that the table's readers see. A table whose batches have all been held has none."""
        return published_rows(self.workspace, table)

    def quarantined(self, table: str) -> pa.Table:
        """Return the table's quarantined rows, with the rules that they broke in `_dq_rules`."""
        return quarantined_rows(self.workspace, table)

    def sql(self, query: str) -> pa.Table:
        """Run a read-only query over the project's tables, such as the one that a result keeps."""
        return run_query(self.workspace, query)

    def status(self, table: str) -> Health:
        """Return the table's health: `healthy`, `suspect`, `blocked` or `unknown`."""
        return table_health(self.workspace, table)

    def status_details(self, table: str) -> dict[str, Any]:
        """Return the table's status with its reasons and times, as `dq status --format json` gives it."""
        return project_status(self.workspace, table).tables[0].to_dict()

    def require_healthy(self, table: str, partition: date | str | None = None) -> None:
        """Raise BlockedError while the table, or just this partition of it, is blocked."""
        workspace = self.workspace
        watch_table(workspace, table)  # the caller reads the newest version, so that is the one to judge
        spec = workspace.rulebook.known(table)
        named, _ = spec.partition_and_day(partition)
        if reasons := reasons_not_to_read(workspace, spec, [named] if named else None):
            raise BlockedError("; ".join(reasons[:5]))

    def batches(self, table: str | None = None, limit: int | None = None) -> list[Batch]:
        """Return the batches of one table or of all, newest first."""
        return list_batches(self.workspace, table, limit)

    def report(self, batch_id: str) -> Report:
        """Return the result of each rule on a batch."""
        from dq_assets.results.lake_tables import reports_of

        workspace = self.workspace
        batch = batch_rows.find_batch(workspace, batch_id)
        return reports_of(workspace, [batch])[batch.id]

    def explain(
        self,
        table: str | None = None,
        key: Mapping[str, object] | None = None,
        *,
        batch: str | None = None,
        show_values: bool = False,
        limit: int = DEFAULT_ROWS,
    ) -> Explanation:
        """Return where the rows with this key, or a batch, came from, and why they were let in."""
        return explain(self.workspace, table, key, batch, show_values=show_values, limit=limit)

    def why(self, target: str, *, show_values: bool = False) -> Diagnosis:
        """Return where the failures of an incident or a batch lie, when they began, and what changed then."""
        return why(self.workspace, target, show_values=show_values)

    def diff(
        self,
        old: Any,
        new: Any,
        key: Sequence[str] | str | None = None,
        *,
        ignore: Sequence[str] | str = (),
        rename: Mapping[str, str] | None = None,
        partition: date | str | None = None,
        tolerance: float | str = 0,
        relative_tolerance: float | str = 0,
        allow: int | str = 0,
        show_values: bool = False,
    ) -> Diff:
        """Return how two sets of rows differ. Each is a frame, or text as `dq diff` takes it.

        The key is the table's by default, and with an empty one whole rows are compared.
        """
        request = Request.parse(key, ignore, rename or {}, partition, tolerance, relative_tolerance, allow)
        return diff(old, new, request, self.workspace, show_values=show_values)

    def release(self, batch_id: str, reason: str, by: str | None = None) -> Outcome:
        """Publish a held batch anyway, and record who did so and why."""
        if (batch := batch_rows.find_batch(self.workspace, batch_id)).branch:
            from dq_assets.promotion import on_demand

            return on_demand.release(self._workspace, batch, reason, by)
        return release(self._workspace, batch_id, reason, by)

    def discard(self, batch_id: str, reason: str = "discarded", by: str | None = None) -> Batch:
        """Drop a held batch, and record who did so and why."""
        if (batch := batch_rows.find_batch(self.workspace, batch_id)).branch:
            from dq_assets.promotion import on_demand

            return on_demand.discard(self._workspace, batch, reason, by)
        return overrides.discard(self._workspace, batch_id, reason, by)

    def replay(
        self, table: str, corrected: Any = None, *, query: str | None = None, key: Sequence[str] | str = ()
    ) -> Outcome | None:
        """Publish the quarantined rows that now pass. Returns the outcome, or None if the quarantine is empty.

        With `corrected` rows, or a `query` that corrects `{table}`, only those are judged, in place of their originals.
        """
        is_plain = corrected is None and query is None and not key
        correction = None if is_plain else Correction(corrected, query, [key] if isinstance(key, str) else key)
        return replay(self.workspace, table, correction)

    def bad_rows(self, target: str) -> pa.Table:
        """Return a table's quarantined rows, ready to be corrected and replayed, or the failing rows of a batch."""
        return bad_rows.bad_rows(self.workspace, target)[1]

    def export_bad_rows(
        self, target: str, path: str | os.PathLike[str], *, show_values: bool = False, overwrite: bool = False
    ) -> int:
        """Write `bad_rows` to a CSV or Parquet file, masked unless values are asked for. Returns their number."""
        return len(bad_rows.export_bad_rows(self.workspace, target, path, show_values=show_values, overwrite=overwrite))

    def accept_schema(self, table: str, reason: str, by: str | None = None) -> list[Change]:
        """Accept a change that drops, narrows or retypes the table's columns, and return what was accepted."""
        return overrides.accept_schema(self.workspace, table, reason, by)

    def rollback(
        self, table: str, to: str, reason: str = "rolled back", by: str | None = None, *, force: bool = False
    ) -> Rollback:
        """Put the table back as the batch `to` left it. `force` undoes other writers' commits too."""
        return rollback(self.workspace, table, to, reason, by, force=force)
