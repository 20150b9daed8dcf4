"""A table and its rules, as the rulebook resolved them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Field
from sqlglot import exp

from dq_assets.model.columns.selectors import ColumnFilter, is_pattern
from dq_assets.model.errors import DataError, Place
from dq_assets.model.examples import Examples
from dq_assets.model.fingerprint import fingerprint
from dq_assets.model.kind import Check, Dimension, Extent
from dq_assets.model.names import TableName
from dq_assets.model.origins import OWN, AppliedPattern, RuleOrigin
from dq_assets.model.partition import Partition, Partitioning, shifted
from dq_assets.model.privacy.pii import overlaps, reaches_result
from dq_assets.model.queries.paths import is_path
from dq_assets.model.queries.relation import Relation, has_columns
from dq_assets.model.queries.user_sql import UserSql
from dq_assets.model.records.discovered import AssetFacts
from dq_assets.model.severity import Severity
from dq_assets.model.values import Abbreviable, AnyCase, Duration, OneOrMany, Strict, Text, WrittenTableName, table_name

Stage = Literal["ingest", "land", "transform", "serve"]
WriteMode = Literal["replace", "append", "merge"]
Derivation = Literal["identity", "transformation", "aggregation"]
QUARANTINE_SUFFIX = "__quarantine"
# Thousands of tables have the same default rules.
_digest = lru_cache(maxsize=4096)(fingerprint)


class Consumer(Abbreviable):
    name: Text
    kind: Annotated[Text, AnyCase] = "dashboard"
    owner: Text | None = None


class Dependency(Abbreviable):
    table: WrittenTableName
    # How far back it reads, its own partition included.
    window: Duration | None = None


class Watermark(Abbreviable):
    """A table's `loaded_at` option: the column that says when each row was written."""

    column: Text
    # How much older than the newest value a row's may be when its transaction commits.
    overlap: Duration = timedelta(hours=1)


def _column_of_a_table(text: str) -> str:
    table, _, column = (part.strip() for part in text.rpartition("."))
    if not table or not column:
        raise ValueError(f'"{text}" does not name a table and a column; write it like sales.orders.amount')
    return f"{table_name(table)}.{column}"


class ColumnOrigin(Strict):
    """What a column is made from, where no query shows it."""

    model_config = ConfigDict(serialize_by_alias=True)

    sources: Annotated[tuple[Annotated[Text, AfterValidator(_column_of_a_table)], ...], OneOrMany] = Field(
        alias="from", min_length=1
    )
    kind: Annotated[Derivation, AnyCase] | None = None
    masking: bool = False
    description: str | None = None

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [(table, column) for table, _, column in (source.rpartition(".") for source in self.sources)]

    @property
    def derivation(self) -> Derivation:
        copied = len(self.sources) == 1 and not self.masking and not self.description
        return self.kind or ("identity" if copied else "transformation")


@dataclass(frozen=True)
class Rule:
    """A check on one table, with its id, its severity and the options that every rule takes."""

    id: str
    check: Check
    severity: Severity
    place: Place
    dimension: Dimension
    where: UserSql | None = None
    mostly: Decimal = Decimal(1)
    nulls_fail: bool = False
    scope: Extent | None = None
    max_quarantine: Decimal | None = None
    reason: str | None = None
    owner: str | None = None
    consumers: tuple[Consumer, ...] = ()
    runbook: str | None = None
    stage: Stage | None = None
    added: date | None = None
    # Given by the tier, not written by anyone.
    is_default: bool = False
    # A promise about deliveries, which a sample cannot keep or break.
    service_level: bool = False
    examples: Examples | None = None
    # The columns whose values divide the rows into groups, each of which is judged by itself.
    by: tuple[str, ...] = ()
    origin: RuleOrigin = OWN
    column_filter: ColumnFilter = field(default_factory=ColumnFilter)
    # Whether it applies only to a table that has its columns.
    if_present: bool = False
    # Set by an audit: the columns that its pattern stands for there.
    selected: tuple[str, ...] = ()

    @property
    def has_pattern(self) -> bool:
        return self.check.has_pattern()

    @property
    def selects_columns(self) -> bool:
        """Whether the table's schema decides which columns it judges."""
        return self.if_present or self.has_pattern

    @property
    def columns_needed(self) -> tuple[str, ...]:
        """The columns that it names, as far as that is known without an engine. Patterns are left out."""
        named = [name for name in self.check.column_names() if not (self.has_pattern and is_pattern(name))]
        written = filter(None, (self.where, *(() if self.check.tables() else self.check.user_sql())))
        return tuple(dict.fromkeys((*named, *self.by, *(name for one in written for name in one.columns_needed()))))

    @property
    def is_row_rule(self) -> bool:
        return self.check.judges_rows

    @property
    def is_statistical(self) -> bool:
        return self.check.statistical

    @property
    def is_scheduled(self) -> bool:
        return self.check.scheduled

    @property
    def rests_on_rows(self) -> bool:
        """Whether the rows alone decide the verdict, and not the time, a history or the write that brought them."""
        return not (self.is_scheduled or self.is_statistical or self.check.judges_write)

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the verdict and severity. The id, place, owner and reason are left out."""
        code = [one.source_digest() for one in self.check.user_code()]
        where = self.where and self.where.normalized
        more = [*code, *([tuple(name.lower() for name in self.by)] if self.by else [])]
        if self.if_present or self.column_filter:
            excluded = tuple(sorted(map(str.lower, self.column_filter.excluded)))
            more.append((str(self.if_present), *self.column_filter.families, "except", *excluded))
        return _digest(self.check.fingerprint, self.severity, where, self.mostly, self.nulls_fail, self.scope, *more)

    def tables(self) -> list[str]:
        return self.check.tables() + (self.where.tables() if self.where else [])

    def expected(self) -> str:
        text = self.check.expected()
        if notes := [str(note) for note in (self.column_filter, "if present" * self.if_present) if note]:
            text += f" ({', '.join(notes)})"
        if self.mostly != 1:
            text += f" on at least {(self.mostly * 100).normalize():f}% of rows"
        if self.by:
            text += f" for each {' and '.join(self.by)}"
        return f"{text} where {self.where}" if self.where else text


@dataclass(frozen=True)
class TableSpec:
    """Everything that files, patterns and discovery say about one table, with its rules."""

    name: str
    place: Place
    domain: str
    tier: int = 2
    tags: tuple[str, ...] = ()
    owner: str | None = None
    consumers: tuple[Consumer, ...] = ()
    runbook: str | None = None
    description: str | None = None
    partition_by: Partitioning | None = None
    loaded_at: Watermark | None = None
    write: WriteMode = "replace"
    # Whether someone wrote `write:`, as opposed to leaving the default.
    write_is_stated: bool = False
    merge_key: tuple[str, ...] = ()
    # The name or pattern of the Iceberg branches that each watch pass promotes.
    audit_branch: str | None = None
    # What Dagster's definitions say about the table, if they have an asset for it.
    asset: AssetFacts | None = field(default=None, compare=False, repr=False)
    mode: Literal["enforce", "observe"] = "enforce"
    zone: tzinfo = UTC
    country: str | None = None
    unmasked: tuple[str, ...] = ()
    pii: tuple[str, ...] = ()
    # The columns that divide the table into segments. With None, they are chosen from the data.
    segments: tuple[str, ...] | None = None
    # The project's setting, which unmasks every column that is not under `pii:`.
    show_values: bool = False
    max_quarantine: Decimal = Decimal("0.05")
    query: UserSql | None = None
    depends_on: tuple[Dependency, ...] = ()
    column_lineage: Mapping[str, ColumnOrigin] = field(default_factory=dict, hash=False)
    # Whether a source listed it, and whether a file or a function describes it.
    is_discovered: bool = False
    is_described: bool = True
    # The columns of its primary key in a warehouse's catalog.
    catalog_key: tuple[str, ...] = ()
    # The files that describe it, those of its patterns included.
    files: tuple[str, ...] = ()
    patterns: tuple[AppliedPattern, ...] = ()
    # The ids under `drop` that no pattern gives it, each with its place.
    idle_drops: tuple[tuple[str, Place], ...] = ()
    rules: tuple[Rule, ...] = field(default=(), repr=False)

    @cached_property
    def folded_name(self) -> TableName:
        """The name by which the table is compared and looked up."""
        return TableName(self.name)

    @cached_property
    def layout(self) -> str:
        """The partition column, grain and zone as one string, which is empty for an unpartitioned table."""
        by = self.partition_by
        return f"{by.column.lower()} {by.grain} {self.zone}" if by else ""

    @property
    def rule_fingerprints(self) -> Mapping[str, str]:
        """Each rule's fingerprint, by id, with the table's options that bear on its verdicts and their effect."""
        return self._fingerprint_rules() if self._has_code else self._fixed_fingerprints

    @cached_property
    def _has_code(self) -> bool:
        return any(rule.check.user_code() for rule in self.rules)

    @cached_property
    def _fixed_fingerprints(self) -> Mapping[str, str]:
        return self._fingerprint_rules()

    def _fingerprint_rules(self) -> dict[str, str]:
        options = _digest(self.mode, str(self.zone), self.layout)[:8]
        segments = "" if self.segments is None else _digest(*map(str.lower, self.segments))[:8]

        def of(rule: Rule) -> str:
            # A verdict that may show a value is given anew, without it, once its column is listed under pii.
            return rule.fingerprint + options + segments * rule.check.reads_segments + "-pii" * self._reports_pii(rule)

        return {rule.id: of(rule) for rule in self.rules}

    def _reports_pii(self, rule: Rule) -> bool:
        check = rule.check
        if any(map(self.is_pii, rule.by)):
            return True
        if not (self.pii and check.reports_values) or rule.is_row_rule:
            return False
        in_sql = (reaches_result(written.tree, self.pii, self.name) for written in check.user_sql())
        return any(map(self.is_pii, check.column_names())) or any(in_sql)

    @property
    def fingerprint(self) -> str:
        """A digest that changes with any edit that could change a verdict, what it shows, or when the next is due."""
        settle = self.partition_by and self.partition_by.settle
        # Only a code location knows of Python's files, and all processes must come to the same fingerprint.
        files = tuple(path for path in self.files if not path.endswith((".py", "discovered.json")))
        return fingerprint(repr(self.rule_fingerprints), files, self.country, settle, self.audit_branch, *self.pii)

    def is_stopped_by(self, held: str) -> bool:
        """Return whether a hold on that table upstream stops every build of this one."""
        if self.query or self.asset is None:
            return bool(self.query)
        return self.asset.is_guarded and TableName(held) not in map(TableName, self.asset.built_with)

    def is_audit_branch(self, branch: str) -> bool:
        """Return whether watch passes promote this branch. Iceberg tells names apart by case."""
        return self.audit_branch is not None and branch != "main" and fnmatchcase(branch, self.audit_branch)

    @property
    def quarantine_name(self) -> str:
        return self.name + QUARANTINE_SUFFIX

    def is_pii(self, column: str) -> bool:
        """Return whether the column is under `pii:`, is a field of such a column, or has such a field."""
        return overlaps(column, self.pii)

    def rule(self, rule_id: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.id == rule_id), None)

    def source_of_rule(self, rule: Rule) -> str:
        """Return a rule's file and line, with the pattern and template that it came through."""
        if rule.is_default:
            return f"default of tier {self.tier}"
        return f"{rule.place} ({through})" if (through := str(rule.origin)) else str(rule.place)

    def for_schemas(self, *schemas: pa.Schema | None) -> "TableSpec":
        """Return the table as it applies to rows of these schemas: without `show_values` if one lacks a `pii:` column.

        That name is misspelt or its column was renamed, so any other column could be the one that it meant.
        """
        if self.show_values and not all(has_columns(schema, self.pii) for schema in schemas if schema is not None):
            return replace(self, show_values=False)
        return self

    def shows(self, column: str) -> bool:
        """Return whether the column's values may leave the lake unmasked. Before showing any, call `for_schemas`."""
        return (self.show_values or column.lower() in map(str.lower, self.unmasked)) and not self.is_pii(column)

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The columns that identify a row: by the merge key, the first `primary_key` or `unique`, or the catalog."""
        return self.key_in(pa.schema([]))

    def key_in(self, schema: pa.Schema) -> tuple[str, ...]:
        """Return the `key` for rows of this schema. A rule on a value inside a map or JSON text gives none."""
        rules = [rule for rule in self.rules if rule.check.key_rank and not rule.selects_columns]
        rules.sort(key=lambda rule: rule.check.key_rank or 0)
        keys = (tuple(dict.fromkeys((*rule.check.column_names(), *rule.by))) for rule in rules)
        rows = Relation(self.name, exp.Select(), schema)
        ruled = next((key for key in keys if not any(is_path(rows, name) for name in key)), ())
        return self.merge_key or ruled or self.catalog_key

    @cached_property
    def takes_day(self) -> bool:
        """Whether the table has no partitions, but its query or a rule uses `{date}`, `{start}` or `{end}`."""
        written = [self.query, *(one for rule in self.rules for one in (rule.where, *rule.check.user_sql()))]
        return self.partition_by is None and any(one.has_date for one in written if one)

    def partition_and_day(self, named: date | str | None) -> tuple[Partition | None, Partition | None]:
        """Return the partition that a writer names or, if the table `takes_day`, the day. The other is None."""
        return (None, self.day(named)) if self.takes_day else (self.partition(named), None)

    def day(self, named: date | str | None) -> Partition | None:
        """Return the day that a caller names for a table without partitions, or raise DataError."""
        if (given := None if named is None else self._parsed(named)) and given.grain == "month":
            raise DataError(f"{self.name} is not partitioned, so it takes a day; {named} names a whole month")
        return given and Partition.containing(given.start, "day", self.zone)

    def _parsed(self, named: date | str) -> Partition:
        try:
            return Partition.from_key(named if isinstance(named, str) else named.isoformat(), self.zone)
        except (ValueError, AttributeError, OverflowError):
            raise DataError(
                f'"{named}" is not a partition; write it like 2026-05-04, 2026-05 or 2026-05-04T13:00'
            ) from None

    def partition(self, named: date | str | None) -> Partition | None:
        """Return the partition that a caller names by a date, a datetime or a key, or raise DataError."""
        if named is None:
            return None
        if self.partition_by is None:
            raise DataError(
                f"{self.name} is not partitioned, but partition {named} was named; "
                f"leave it out, or add partition_by to {self.place.file}"
            )
        grain, given = self.partition_by.grain, self._parsed(named)
        if given.grain != grain and (given.grain == "month" or grain == "hour"):
            raise DataError(f"{self.name} has a partition per {grain}; {named} names a whole {given.grain}")
        return Partition.containing(given.start, grain, self.zone)

    def closes_at(self, partition: Partition) -> datetime:
        return shifted(partition.end, self.partition_by.settle if self.partition_by else timedelta())

    def is_open(self, partition: Partition, now: datetime) -> bool:
        """Return whether more rows may still arrive for the partition."""
        return now < self.closes_at(partition)
