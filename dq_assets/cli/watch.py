"""The commands for tables that other jobs write, and for monitors: discover, watch, retire, backtest and feedback."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dq_assets.cli.options import (
    HERE,
    AsFormat,
    By,
    ChangedSince,
    Format,
    Limit,
    Reason,
    Root,
    Table,
    open_project,
    open_workspace,
)
from dq_assets.cli.printing.output import print_json, print_table, printable, progress, say
from dq_assets.model.collector import collector_paused
from dq_assets.model.errors import DataError

if TYPE_CHECKING:
    from dq_assets.model.records.backtest import Backtest

app = typer.Typer()
_MOST_LISTED = 20
_NO_SOURCES = "To watch your own lake, name its catalog under sources in dq.yaml, and run this again."
_NO_TABLES = (
    'No table was found in the source "{}". Check its address, include and exclude in dq.yaml. '
    "For a SQL catalog, the source must have the catalog name that its writers use."
)


@app.command()
def discover(project: Root = HERE, format_: AsFormat = Format.TABLE) -> None:
    """Find the tables in each source.

    They are listed in discovered.json, from which Dagster loads them without asking the source.
    """
    from dq_assets.polling import discovery

    workspace = open_workspace(project)
    with progress("Discovering") as working_on:
        found = discovery.discover(workspace, working_on)
    tables = sorted((workspace.rulebook.known(table.name) for table in found.tables), key=lambda table: table.name)
    added, vanished = set(found.added), set(found.vanished)
    rows = [
        {
            "table": table.name,
            "tier": table.tier,
            "owner": table.owner,
            "domain": table.domain,
            "partition_by": table.partition_by and f"{table.partition_by.column} ({table.partition_by.grain})",
            "change": "new" if table.name in added else "vanished" if table.name in vanished else None,
        }
        for table in tables
    ]
    if format_ is Format.JSON:
        print_json(rows)
        return
    if news := [row for row in rows if row["change"]]:
        print_table(news[:_MOST_LISTED])
        say("...\n" if len(news) > _MOST_LISTED else "")
    say(f"Tables in discovered.json: {len(rows):,}, of which {len(added):,} new, {len(vanished):,} vanished.")
    for source in found.empty_sources:
        say(_NO_TABLES.format(source) if workspace.settings.sources else _NO_SOURCES)
    if rows:
        say("Run dq watch to audit them now, or reload the code location in Dagster.")
    if vanished:
        say("A vanished table is a failure until you run dq retire TABLE.")


@app.command()
def watch(
    tables: Annotated[list[str] | None, typer.Argument(help="Only these tables; by default all.")] = None,
    project: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Audit new commits and send alerts, once.

    It also finds new tables and checks freshness, and needs no Dagster daemon.

    Exits with 1 if a rule of severity high or above failed, and with 2 if something could not be checked.
    """
    with collector_paused():
        from dq_assets.incidents.delivery import alert_pass
        from dq_assets.polling import passes as watching

        workspace = open_workspace(project)
    with progress("Watching") as working_on:
        done = watching.watch(workspace, only=tables or None, progress=working_on)
    if format_ is Format.JSON:
        print_json([{"table": one.batch.table, "batch": one.batch_id, **one.report.to_dict()} for one in done.outcomes])
    else:
        say("\n".join(map(str, done.outcomes)) or ("Nothing was audited." if done.faults else "Nothing has changed."))
    alerts = alert_pass(workspace)
    for line in [f"Alert: {message.title}" for message in alerts.messages] + alerts.faults:
        typer.echo(printable(line), err=True)
    for name in tables or ():
        workspace.rulebook.known(name)
    if done.faults:
        raise DataError("\n".join(done.faults.values()))
    workspace.rulebook.require_sound()
    raise typer.Exit(2 if alerts.faults else max((one.report.exit_code for one in done.outcomes), default=0))


@app.command()
def retire(
    table: Table,
    rules: Annotated[
        bool, typer.Option("--rules", help="Keep the table, and give up the rules of files that no longer describe it.")
    ] = False,
    reason: Annotated[str | None, typer.Option(help="The reason, which is recorded. --rules needs one.")] = None,
    by: By = None,
    project: Root = HERE,
) -> None:
    """Stop expecting a dropped table or a deleted rule file."""
    from dq_assets.polling import discovery

    workspace = open_workspace(project)
    if rules:
        name = discovery.retire_rules(workspace, table, reason or "", by)
        say(f"Retired the lost rules of {name}. The next dq watch ends their findings and holds.")
        return
    spec = workspace.rulebook.known(table)
    has_file = spec.is_described and spec.place.file not in workspace.rulebook.lost_files.get(spec.folded_name, ())
    discovery.retire(workspace, table, "no reason given" if reason is None else reason, by)
    say(f"Retired {spec.name}." + (f" Delete {spec.place.file} too." if has_file else ""))


Cause = Literal["holiday", "one-off", "expected", "new-normal", "false-alarm"]
_EFFECTS = {
    "holiday": "It stays out of the baseline, and counts and amounts may move as far on holidays and on this date.",
    "one-off": "It stays out of the baseline; the same change on another day is still flagged.",
    "new-normal": "The baseline now starts from it.",
    "false-alarm": "The band is now wider.",
}


@app.command()
def backtest(
    table: Annotated[str | None, typer.Argument(help="A table's name. With --changed-since, by default all.")] = None,
    changed_since: ChangedSince = None,
    days: Annotated[int, typer.Option(min=1, help="How far back from the newest complete period.")] = 90,
    rules: Annotated[Path | None, typer.Option(help="A draft rule file to use in place of the table's own.")] = None,
    limit: Limit = 50,
    project: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Show what a table's rules would have flagged in the past.

    Monitors are replayed at each sensitivity. Nothing is recorded.

    Exits with 2 if a rule could not be checked, and else with 0, whatever fired.
    """
    from dq_assets.monitors import backtest as replaying

    if changed_since is not None and rules is None:
        raise typer.Exit(_backtest_changes(project, changed_since, table, days, limit, format_))
    if table is None or changed_since is not None:
        raise DataError("name a table, with or without --rules, or give --changed-since without --rules")
    with progress("Replaying") as working_on:
        found = replaying.backtest(open_workspace(project), table, days, rules, progress=working_on)
    if format_ is Format.JSON:
        print_json(found.to_dict())
    else:
        _print_summary(found)
        _print_firings(found, limit)
    raise typer.Exit(2 if any(rule.errors for rule in found.rules) else 0)


def _backtest_changes(project: Path, ref: str, table: str | None, days: int, limit: int, format_: Format) -> int:
    """Replay each table's added and changed rules, print what they found, and return the exit code."""
    from dq_assets.authoring.git_history import changes_since
    from dq_assets.monitors import backtest as replaying

    workspace, found, faults = open_workspace(project), [], []
    changes = (one for one in changes_since(workspace, ref, table) if one.change != "removed")
    with progress("Replaying") as working_on:
        for name, its in groupby(changes, lambda change: change.table.name):
            try:
                found.append(
                    replaying.backtest(workspace, name, days, progress=working_on, only={one.rule.id for one in its})
                )
            except DataError as error:  # the other tables go on
                faults.append(f"{name} was not replayed: {error}")
    if format_ is Format.JSON:
        print_json([one.to_dict() for one in found])
    else:
        for one in found:
            _print_summary(one)
            _print_firings(one, limit)
        say("" if found or faults else f"No rule has been added or changed since {ref}.")
    if faults:
        raise DataError("\n".join(faults))
    return 2 if any(rule.errors for one in found for rule in one.rules) else 0


def _print_summary(found: "Backtest") -> None:

    if found.periods:
        say(f"{found.table}, {found.periods[0]} to {found.periods[-1]} (periods: {len(found.periods):,})\n")
    else:
        say(f"{found.table} has no complete period yet, so its monitors have nothing to replay.\n")
    rows = [
        {key: value for key, value in asdict(rule).items() if key != "fired_at"}
        | {f"at_{level}": rule.fired_at.get(level) for level in ("low", "medium", "high")}
        for rule in found.rules
    ]
    if rows:
        print_table(rows)
    if found.periods and (idle := [rule.rule for rule in found.rules if not rule.judged and not rule.errors]):
        say(f"\nToo little history, or nothing to compare: {', '.join(idle)}")
    if found.not_replayed:
        say(f"\nNot replayed, since they judge a write or its time: {', '.join(found.not_replayed)}")


def _print_firings(found: "Backtest", limit: int) -> None:

    own, rows = {rule.rule: rule.sensitivity for rule in found.rules}, []
    for (period, rule), group in groupby(found.firings, lambda firing: (firing.period, firing.rule)):
        firings = {firing.sensitivity: firing for firing in group}
        shown = firings.get(own[rule]) or next(iter(firings.values()))
        at = ", ".join(filter(None, firings))
        rows.append(
            {"period": period or "whole table", "rule": rule, "status": shown.status, "at": at, "why": shown.message}
        )
    say()
    if not rows:
        say("Nothing would have fired.")
        return
    print_table(rows[-limit:])
    if len(rows) > limit:
        say(f"\nThese are the newest {limit:,} of {len(rows):,}; see more with --limit or --format json.")


@app.command()
def feedback(
    table: Table,
    cause: Annotated[
        Cause, typer.Option("--as", case_sensitive=False, help="What caused the change; expected means one-off.")
    ],
    partition: Annotated[str | None, typer.Option(help="By default the newest one that is flagged.")] = None,
    rule: Annotated[str | None, typer.Option(help="A monitor's id; by default all that flag the period.")] = None,
    reason: Reason = "",
    by: By = None,
    project: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Tell a monitor that what it flagged was expected.

    The monitor learns from it, so that the same cause does not fire again.
    """
    kind = "one-off" if cause == "expected" else cause
    marked = open_project(project).feedback(table, kind, partition, rule, reason, by)
    if format_ is Format.JSON:
        print_json([asdict(breach) | {"as": kind} for breach in marked])
        return
    for breach in marked:
        say(f"Marked {breach.period} as {kind} for {breach.rule_id}: {breach.message}")
    say(_EFFECTS[kind])
