"""Breaks a score down into the tables, checks and batches behind it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from dq_assets.model.names import TableName
from dq_assets.model.records.batch import Batch
from dq_assets.model.result import Status
from dq_assets.model.table import Rule, TableSpec
from dq_assets.reports.scorecards import freshness_counts
from dq_assets.reports.service_levels import Window, timelines
from dq_assets.rules.rulebook import Rulebook
from dq_assets.store.batches import ResultCount
from dq_assets.store.rollups.scores import Counts
from dq_assets.store.store import Records

# Results are read one table at a time, lowest score first, so this bounds the cost of a page.
MOST_TABLES = 200
MOST_CHECKS = 2_000
MOST_BATCHES = 100


@dataclass(frozen=True)
class CheckScore:
    table: str
    rule_id: str
    dimension: str
    counts: Counts
    # The newest batch in which it did not pass, or else its newest. None for freshness, which is scored by the day.
    batch_id: str | None


@dataclass(frozen=True)
class ScoreDetails:
    # Both have the lowest score first.
    tables: Sequence[tuple[TableSpec, Counts]]
    checks: Sequence[CheckScore]
    # Those in which one of the checks did not pass, newest first.
    batches: Sequence[Batch]
    tables_left_out: int


def score_details(
    rulebook: Rulebook,
    records: Records,
    window: Window,
    dimension: str | None = None,
    table: TableSpec | None = None,
    day: date | None = None,
) -> ScoreDetails:
    """Return what is behind a score, as far as the store still has its results. The last arguments narrow it."""
    first, last = day or window.first, day or window.last
    start, end = (datetime.combine(one, time(), UTC) for one in (first, last + timedelta(days=1)))

    def is_wanted(spec: TableSpec, rule: Rule | None) -> bool:
        """Return whether the rule is among those asked for. A removed rule (None) has no dimension."""
        in_dimension = dimension is None or (rule is not None and rule.dimension == dimension.lower())
        return in_dimension and window.covers(spec.domain, (rule and rule.owner) or spec.owner)

    totals = records.scores.by_table(first, last)
    candidates = [
        spec
        for spec in ([table] if table else rulebook)
        if spec.folded_name in totals and any(is_wanted(spec, rule) for rule in spec.rules)
    ]
    candidates.sort(key=lambda spec: _lowest_first(totals[spec.folded_name], spec.name))
    read: dict[str, TableSpec] = {spec.folded_name: spec for spec in candidates[:MOST_TABLES]}
    rules = {(key, rule.id): rule for key, spec in read.items() for rule in spec.rules}

    found: dict[tuple[str, str], list[ResultCount]] = defaultdict(list)
    for one in records.batches.result_counts(list(read), start, end):
        rule = rules.get((one.table, one.rule_id))
        is_timed = one.is_scheduled and (rule is None or rule.is_scheduled)
        if not is_timed and is_wanted(read[one.table], rule):
            found[one.table, one.rule_id].append(one)
    # Each check, with the number of the batch that shows it best.
    scored: list[tuple[TableSpec, str, str, Counts, int]] = [
        (read[key], rule_id, rules[key, rule_id].dimension if (key, rule_id) in rules else "", *_summed(counts))
        for (key, rule_id), counts in found.items()
    ]
    for spec, rule, stretches in timelines(rulebook, records, window, table):
        if is_wanted(spec, rule) and (days := freshness_counts(stretches, window, first, last)) != Counts():
            scored.append((spec, rule.id, rule.dimension, days, 0))

    by_table: dict[str, Counts] = defaultdict(Counts)
    for spec, _, _, counts, _ in scored:
        by_table[spec.name] += counts
    scored = sorted(scored, key=lambda one: _lowest_first(one[3], one[1]))[:MOST_CHECKS]
    ids = records.batches.batch_ids({number for *_, number in scored})
    checks = [CheckScore(spec.name, rule_id, of, counts, ids.get(n)) for spec, rule_id, of, counts, n in scored]
    failing = [
        (TableName(one.table), one.rule_id) for one in checks if one.batch_id and one.counts.score not in (None, 1)
    ]
    names = sorted(by_table, key=lambda name: _lowest_first(by_table[name], name))
    return ScoreDetails(
        tables=[(rulebook.known(name), by_table[name]) for name in names],
        checks=checks,
        batches=records.batches.failed_batches(failing, start, end, MOST_BATCHES),
        tables_left_out=len(candidates) - len(read),
    )


def _summed(found: Sequence[ResultCount]) -> tuple[Counts, int]:
    """Return one rule's counts, and the number of its newest bad batch, or else of its newest batch."""
    order = (Status.PASS, Status.FAIL, Status.ERROR, Status.SKIPPED)
    counts = Counts(*(sum(one.count for one in found if one.status is status) for status in order))
    return counts, max(found, key=lambda one: (one.status.is_bad, one.newest_batch)).newest_batch


def _lowest_first(counts: Counts, name: str) -> tuple[bool, float, str]:
    return counts.score is None, counts.score or 0, name
