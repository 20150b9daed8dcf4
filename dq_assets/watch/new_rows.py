"""Finds the rows that an audit of a watched table judges: what other writers committed, or at first the newest."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.auditor import row_rule
from dq_assets.audit.partitions import has_undated, partitions_of
from dq_assets.audit.selection.fitting import fit
from dq_assets.audit.shortcuts import statistics
from dq_assets.batches.finding_rows import partitions_named, rows_in
from dq_assets.checks.tables.aggregates import AggregateWithin
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.measure import Aggregate, Count
from dq_assets.model.queries.neighbours import Removed
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.contents import Contents
from dq_assets.model.result import Result
from dq_assets.model.scope import Scope
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule
from dq_assets.model.wording import counted
from dq_assets.project.session import Session
from dq_assets.tables.base import TableVersion
from dq_assets.tables.files.frames import open_frame
from dq_assets.watch.row_loss import Removals, contents_of, follow_removals, scanned_keys

FIRST_AUDIT_PARTITIONS = 7
FIRST_AUDIT_ROWS = 20_000_000


@dataclass(frozen=True)
class NewRows:
    rows: Relation
    # The partitions to judge whole.
    partitions: tuple[Partition, ...] = ()
    # The partitions that lost rows; None if no row was removed.
    shrunk: tuple[Partition, ...] | None = None
    # Where the table has rows afterwards, and what it lost.
    removals: Removals | None = None
    note: str | None = None
    # Whether every row counts as new, because what changed is not known.
    whole: bool = False
    # Whether part of the table was left out.
    bounded: bool = False
    # How many rows there are, if the source knows.
    count: int | None = None
    removed: Removed | None = None


def find_new_rows(session: Session, current: TableVersion, checkpoint: str | None, known: Contents | None) -> NewRows:
    """Return the rows committed since the checkpoint, or the table's newest rows if it has no checkpoint yet."""
    new = _since(session, current, checkpoint, known) if checkpoint else _newest(session, current)
    # A damaged file is an error of each rule on its rows. If that would hold nothing, the table is unavailable.
    holds = any(rule.rests_on_rows and rule.severity.at_least(Severity.QUARANTINE) for rule in session.table.rules)
    if not holds and (damage := new.rows.damage()):
        raise damage
    return new


def _newest(session: Session, current: TableVersion) -> NewRows:
    table = session.table
    removals = Removals(contents_of(session, current, None))
    if table.partition_by:
        everything = sorted(removals.contents.partitions(table))
        # A few rows dated in the future must not crowd out the real newest partitions.
        past, future = ([one for one in everything if (one.start > session.now) == late] for late in (False, True))
        partitions = (*past[-FIRST_AUDIT_PARTITIONS:], *future[:FIRST_AUDIT_PARTITIONS])
        if len(partitions) == len(everything):
            return NewRows(current.rows(), partitions, removals=removals)
        note = f"first audit: only the newest {len(partitions)} of {counted(len(everything), 'partition')} were read"
        # Rows with no partition have no age, so they are among the newest.
        keys = scanned_keys(current, table)
        is_undated = has_undated(current.rows(), table, session.planner) if keys is None else WHOLE in keys
        undated = [WHOLE] if is_undated else []
        newest = rows_in(session, current, [partition.key for partition in partitions] + undated)
        return NewRows(newest, partitions, removals=removals, note=note, bounded=True)
    latest = current.newest_rows(FIRST_AUDIT_ROWS)
    if latest is None:
        return NewRows(current.rows(), removals=removals)
    note = f"first audit: only the newest {counted(session.count(latest), 'row was', 'rows were')} read"
    return NewRows(latest, removals=removals, note=note, bounded=True)


def _since(session: Session, current: TableVersion, checkpoint: str, known: Contents | None) -> NewRows:
    table, planner = session.table, session.planner
    changes = current.changes_since(checkpoint, table, session.engine)
    gained = partitions_of(changes.new, table, planner) if changes.partitions is None else tuple(changes.partitions)
    if not changes.everything and changes.removed is None and not changes.shrunk:
        count = (changes.count or session.count(changes.new)) if known else None
        removals = Removals(known.adding(gained)) if known and count else None
        return NewRows(changes.new, gained, removals=removals, note=changes.note, count=count)
    removed_from = partitions_of(changes.removed, table, planner) if changes.removed else ()
    shrunk = gained if changes.everything else tuple({*changes.shrunk, *removed_from})
    removals = follow_removals(session, current, known, changes, gained, shrunk)
    touched = tuple(sorted({*gained, *shrunk} - set(removals.expired)))
    return NewRows(
        changes.new, touched, shrunk, removals, changes.note, whole=changes.everything, removed=changes.removal
    )


def with_statistics_of_the_rest(session: Session, current: TableVersion, result: Result, rule: Rule) -> Result:
    """Add what file statistics show of the rows that a bounded audit left out. If that is a failure, find its rows."""
    if isinstance(rule.check, AggregateWithin) and not result.bad:
        return _with_extremes(session, current, result, rule)
    if not rule.is_row_rule or result.failing_rows is None:
        return result
    whole = session.subject_in(current, current.rows(), partitions_named(session.table, result.partitions))
    try:
        measure = row_rule(Scope(whole, fit(rule, whole).runnable or rule, ())).measures()["failing"]
        failing = statistics.settle(measure)
        shows_more = _fails_at_a_bound(session, measure) if failing is None else failing > result.failing_rows
    except DataError:
        return result
    if shows_more and (on_all := session.audit(whole, [rule], current)[0]).bad:
        result = on_all
    if failing is None:
        return result
    message = f"{result.message}; statistics show {counted(failing, 'failing row')} in the whole table"
    return replace(result, message=message, details={**result.details, "failing rows in the whole table": failing})


def _with_extremes(session: Session, current: TableVersion, result: Result, rule: Rule) -> Result:
    """Run a rule on a MIN or MAX on every partition, if statistics show that the table's own is out of bounds."""
    whole, on_table = session.subject_in(current, current.rows(), ()), replace(rule, scope="table")
    with suppress(DataError):
        extreme = cast(Aggregate, cast(AggregateWithin, rule.check).measures(Scope(whole, on_table, ()))["value"])
        is_known = isinstance(extreme.value, exp.Min | exp.Max) and statistics.settle(extreme) is not None
        if is_known and session.audit(whole, [on_table], current)[0].bad:
            everywhere = replace(whole, partitions=partitions_of(whole.new, session.table, session.planner))
            on_each = replace(rule, scope="partition") if session.table.partition_by else rule
            if (found := session.audit(everywhere, [on_each], current)[0]).bad:
                return replace(found, scope=result.scope)
    return result


def _fails_at_a_bound(session: Session, failing: Count) -> bool:
    """Whether a rule on one column fails for a value that statistics show: the least, the greatest, or NULL."""
    columns = set(failing.predicate.find_all(exp.Column))
    if len(columns) != 1 or failing.predicate.find(exp.Query):
        return False
    [column] = columns
    known = statistics.column_statistics(failing.rows, column)
    values = [bound for bound in (known.min, known.max, *known.rough_bounds) if bound is not None]
    values += [None] * bool(known.nulls)
    if not values:
        return False
    shown = pa.table({column.name: pa.array(values, failing.rows.column(column.name).type)})
    return bool(session.count(open_frame(failing.rows.name, shown).filter(failing.predicate)))
