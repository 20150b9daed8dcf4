"""What an audit of a watched table judges: the rows that other writers committed, or at first its newest ones."""

from dataclasses import dataclass, replace

from dq_assets.audit import statistics
from dq_assets.audit.auditor import row_rule
from dq_assets.audit.partitions import partitions_of
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partition
from dq_assets.model.relation import Relation
from dq_assets.model.result import Result
from dq_assets.model.scope import Scope, Subject
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule
from dq_assets.tables.base import TableVersion
from dq_assets.workflows.session import Session

FIRST_AUDIT_PARTITIONS = 7
FIRST_AUDIT_ROWS = 20_000_000


@dataclass(frozen=True)
class NewRows:
    rows: Relation
    # The partitions to judge whole.
    partitions: tuple[Partition, ...] = ()
    # The partitions that lost rows; None if no row was removed.
    shrunk: tuple[Partition, ...] | None = None
    # Old partitions that were deleted whole. That is retention, not a fault, so they are not judged.
    expired: tuple[Partition, ...] = ()
    # The rows that were there, if the commits left the table or its newest partition empty.
    wiped: Relation | None = None
    note: str | None = None
    # Whether every row counts as new, because what changed is not known.
    whole: bool = False
    # Whether part of the table was left out.
    bounded: bool = False


def newest(session: Session, current: TableVersion) -> NewRows:
    return _readable(session, _newest(session, current))


def since(session: Session, current: TableVersion, bookmark: str) -> NewRows:
    return _readable(session, _since(session, current, bookmark))


def _readable(session: Session, new: NewRows) -> NewRows:
    """A damaged file is an error of each rule on its rows. If that would hold nothing, the table is unavailable."""
    holds = any(rule.rests_on_rows and rule.severity.at_least(Severity.QUARANTINE) for rule in session.table.rules)
    if not holds and (damage := new.rows.damage()):
        raise damage
    return new


def _newest(session: Session, current: TableVersion) -> NewRows:
    if session.table.partition_by:
        everything = partitions_of(current.rows(), session.table, session.planner)
        # A few rows dated in the future must not crowd out the real newest partitions.
        past, future = ([one for one in everything if (one.start > session.now) == late] for late in (False, True))
        partitions = (*past[-FIRST_AUDIT_PARTITIONS:], *future[:FIRST_AUDIT_PARTITIONS])
        if len(partitions) == len(everything):
            return NewRows(current.rows(), partitions)
        note = f"first audit: only the newest {len(partitions)} of {len(everything):,} partitions were read"
        return NewRows(current.rows(session.span(partitions)), partitions, note=note, bounded=True)
    rows = current.newest_rows(FIRST_AUDIT_ROWS)
    if rows is None:
        return NewRows(current.rows())
    return NewRows(rows, note=f"first audit: only the newest {session.count(rows):,} rows were read", bounded=True)


def _since(session: Session, current: TableVersion, bookmark: str) -> NewRows:
    table, planner = session.table, session.planner
    changes = current.changes_since(bookmark, table, session.engine)
    gained = partitions_of(changes.new, table, planner)
    if changes.everything:
        return NewRows(changes.new, gained, shrunk=gained, note=changes.note, whole=True)
    if changes.removed is None and not changes.shrunk:
        return NewRows(changes.new, gained, note=changes.note)
    shrunk = tuple({*changes.shrunk, *(partitions_of(changes.removed, table, planner) if changes.removed else ())})
    emptied = [one for one in shrunk if one not in gained and not session.count(current.rows(session.span([one])))]
    left = partitions_of(current.rows(), table, planner) if emptied else ()
    expired = tuple(one for one in emptied if left and one < left[0])
    bare = (
        (not left or max(emptied) > left[-1])
        if emptied
        else not table.partition_by and not session.count(current.rows())
    )
    touched = tuple(sorted({*gained, *shrunk} - set(expired)))
    return NewRows(changes.new, touched, shrunk, expired, changes.removed if bare else None, changes.note)


def with_statistics_of_the_rest(result: Result, rule: Rule, whole: Subject) -> Result:
    """What file statistics show of the rows that a bounded audit left out. It never changes the verdict."""
    if not rule.is_row_rule or result.failing_rows is None:
        return result
    try:
        failing = statistics.settle(row_rule(Scope(whole, rule, ())).measures()["failing"])  # type: ignore[arg-type]
    except DataError:
        return result
    if failing is None:
        return result
    message = f"{result.message}; statistics show {failing:,} failing rows in the whole table"
    return replace(result, message=message, details={**result.details, "failing rows in the whole table": failing})
