"""Works out which columns a rule can judge, and adds to its result those that it could not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa

from dq_assets.audit.faults import contained
from dq_assets.audit.selection.each_column import on_column
from dq_assets.model.columns.selectors import is_pattern, is_present, start_of
from dq_assets.model.columns.types import type_name
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import has_columns
from dq_assets.model.result import Result, Status
from dq_assets.model.scope import AuditSubject
from dq_assets.model.selection import columns_in, columns_lost
from dq_assets.model.table import Rule
from dq_assets.model.values import listing
from dq_assets.model.wording import counted

MAX_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Fitted:
    written: Rule
    # The rule on the columns that it can judge, or None if there are none.
    runnable: Rule | None
    # Why each of its other columns cannot be judged.
    faults: tuple[str, ...] = ()
    # The table's name, if a fault is the loss of a selected column, which a person can accept.
    lost_from: str | None = None

    @property
    def why_skipped(self) -> str:
        rule = self.written
        if rule.has_pattern:
            narrowed = f" ({rule.column_filter})" if rule.column_filter else ""
            return f"no column matches {listing(rule.check.column_names())}{narrowed}, so the rule does not apply"
        return f"the rule applies only to a table with {listing(rule.columns_needed)}"

    @property
    def error(self) -> str:
        more = len(self.faults) - MAX_FAULTS_SHOWN
        parts = [*self.faults[:MAX_FAULTS_SHOWN], *[f"And {more} more"] * (more > 0)]
        if self.lost_from:
            parts.append(f"If that is deliberate, run dq accept-schema {self.lost_from}")
        return f"{self.written.place}: {reduce(_followed_by, parts)}"

    def completed(self, result: Result) -> Result:
        """Return the result of the whole rule, given that on the columns which could be judged."""
        if self.runnable is self.written:
            return result
        result = replace(result, expected=self.written.expected())
        if self.written.has_pattern:
            result = replace(result, message=_naming_columns(result))
        if not self.faults:
            return result
        others = result.message.removeprefix(f"{self.written.place}: ")
        return replace(
            result,
            status=Status.ERROR,
            message=_followed_by(self.error, f"Other columns: {others}"),
            # Rows that `mostly` allows must not go to quarantine with the error.
            failing_rows=result.failing_rows if result.status is Status.FAIL or not result.failing_rows else None,
            partitions=dict.fromkeys(result.partitions, Status.ERROR),
        )


def fit(rule: Rule, subject: AuditSubject) -> Fitted:
    """Return the rule as it applies to the subject's columns."""
    if not rule.selects_columns:
        names = rule.check.column_names() if rule.check.lists_columns else ()
        doubtful = tuple(name for name in names if not has_columns(subject.new.schema, [name]))
        unfit = dict(_unfit_columns(rule, doubtful, subject)) if doubtful else {}
        present = tuple(name for name in names if name not in unfit)
        if len(present) in (0, len(names)):
            return Fitted(rule, rule)
        faults = tuple(dict.fromkeys(unfit.values()))
        return Fitted(rule, replace(rule, check=rule.check.on_columns(present)), faults)
    selected = columns_in(rule, subject.new.schema)
    lost = columns_lost(rule, subject.expected_schema, subject.new.schema) if subject.expected_schema else []
    faults, lost_from = tuple(_absence(name, subject) for name in lost), subject.table.name if lost else None
    if not rule.has_pattern:
        narrowed = replace(rule, check=rule.check.on_columns(selected)) if rule.check.lists_columns else rule
        return Fitted(rule, narrowed if selected else None, faults, lost_from)
    if not rule.if_present:
        named = (name for name in rule.check.column_names() if not is_pattern(name))
        faults += tuple(_absence(name, subject) for name in named if not is_present(name, subject.new.schema))
    if not lost:
        faults += tuple(_unmatched(rule, selected, subject.new.schema))
    unfit = dict(_unfit_columns(rule, selected, subject))
    usable = tuple(name for name in selected if name not in unfit)
    faults = tuple(dict.fromkeys((*faults, *unfit.values())))
    return Fitted(rule, replace(rule, selected=usable) if usable else None, faults, lost_from)


def _unmatched(rule: Rule, selected: tuple[str, ...], schema: pa.Schema) -> Iterator[str]:
    """Yield why each pattern selects nothing, unless `if_present` allows that."""
    narrowed = f" ({rule.column_filter})" if rule.column_filter else ""
    for pattern in filter(is_pattern, rule.check.column_names()):
        if pattern in selected or rule.column_filter.matching(pattern, schema):
            continue
        if (start := start_of(pattern, schema)) and not has_columns(schema, [pattern]):
            yield f'"{pattern}" leads into "{start.name}", and a pattern matches only top-level columns; name each path'
        elif not rule.if_present:
            yield f'no column matches "{pattern}"{narrowed}; correct it, or add if_present: true'


def _absence(name: str, subject: AuditSubject) -> str:
    """Say that the rows lack this column, and what it is called now or what may have been meant."""
    if new_name := subject.renamed_columns.get(name.lower()):
        return f'{subject.new.name} has no column "{name}", which was renamed to "{new_name}"'
    try:
        return f'"{name}" is now {type_name(subject.new.column(name).type)}, and is no longer selected'
    except DataError as error:
        return str(error)


def _followed_by(text: str, sentence: str) -> str:
    return f"{text} {sentence}" if text.endswith("?") else f"{text}. {sentence}"


def _naming_columns(result: Result) -> str:
    """Return the message, which is about the worst column in the worst partition, with all columns that failed."""
    failed, counts = result.details.get("columns", ()), result.details.get("failing rows by column", {})
    named = [f"{name} ({counted(counts[name], 'row')})" for name in failed]
    return _followed_by(result.message, f"It failed in {listing(named)}") if len(named) > 1 else result.message


def _unfit_columns(rule: Rule, names: tuple[str, ...], subject: AuditSubject) -> Iterator[tuple[str, str]]:
    """Yield each column that the check cannot be asked of, such as a number for `length`, with the reason."""
    scope = subject.scopes(rule)[0]
    for name in names:
        try:
            with contained():
                on_column(scope, name)
        except DataError as error:
            yield name, _absence(name, subject) if name.lower() in subject.renamed_columns else str(error)


def with_renames(result: Result, rule: Rule, subject: AuditSubject) -> Result:
    """Add to an error the new name of each column that the rule needs and that was renamed."""
    if result.status is not Status.ERROR or not subject.renamed_columns:
        return result
    names = (name for name in rule.columns_needed if name.lower() in subject.renamed_columns)
    untold = [name for name in names if _absence(name, subject) not in result.message]
    renames = [f'"{name}" was renamed to "{subject.renamed_columns[name.lower()]}"' for name in untold]
    return replace(result, message=f"{result.message} ({', '.join(renames)})") if renames else result
