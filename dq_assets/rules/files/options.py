"""The keys that describe a table, and those that every rule takes."""

from datetime import date
from functools import cache
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from dq_assets.model.calendar import country_code
from dq_assets.model.columns.declared import Declared
from dq_assets.model.errors import suggestion
from dq_assets.model.examples import Examples
from dq_assets.model.kind import Dimension, Extent
from dq_assets.model.partition import Partitioning
from dq_assets.model.queries.user_sql import SqlExpression, SqlQuery
from dq_assets.model.severity import Severity
from dq_assets.model.table import ColumnOrigin, Consumer, Dependency, Stage, Watermark
from dq_assets.model.values import AnyCase, Columns, OneOrMany, Share, Strict, Text, lower_case


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone_name(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = _zones_by_lower_case()
        if name.lower() not in known:
            raise ValueError(f'unknown time zone "{name}"; {suggestion(name, known.values(), 3)}') from None
        return known[name.lower()]


def _write(given: Any) -> Any:
    mode = lower_case(given)
    merges = isinstance(given, dict) and list(given) == ["merge"]
    if not (merges or mode in ("replace", "append") or isinstance(given, WriteOption)):
        raise ValueError("write replace, append, or {merge: [key columns]}")
    return {"mode": mode} if isinstance(mode, str) else given


class WriteOption(Strict):
    mode: Literal["replace", "append"] | None = None
    merge: Columns = ()


Tier = Annotated[int, Field(ge=1, le=3)]
Consumers = Annotated[tuple[Consumer, ...], OneOrMany]
Names = Annotated[tuple[Text, ...], OneOrMany]
Origin = Annotated[
    ColumnOrigin,
    BeforeValidator(
        lambda given: {"from": given} if isinstance(given, str | list | tuple) else given,
        ColumnOrigin | list[Text] | Text,
    ),
]
DefaultName = Literal[
    "schema", "empty_batch", "freshness", "volume", "null_share", "category_drift", "segments", "direct_commit"
]
Switch = Annotated[
    Literal["off", "on", "block", "high", "warn", "low"],
    BeforeValidator(
        lambda word: {"false": "off", "true": "on", "critical": "block", "medium": "warn"}.get(
            str(word).lower(), lower_case(word)
        )
    ),
]


def _audit_branch(name: str) -> str:
    if name.lower() == "main":
        raise ValueError("main is what readers see; name the branch that jobs write to, like audit_branch: audit")
    return name


class TableOptions(Strict):
    """What a table file, or a pattern in `dq.yaml`, may say about a table."""

    tier: Tier | None = Field(
        None, description="1 (critical) to 3; by default 2. It sets severities and default checks."
    )
    owner: Text | None = Field(None, description="A team in `teams.yaml`.")
    domain: Text | None = Field(None, description="By default the table's folder under `rules/`, else its namespace.")
    tags: Names | None = Field(None, description="Words by which [patterns](reuse.md#patterns) select it.")
    consumers: Consumers | None = Field(None, description="Who reads it: names, or `{name, kind, owner}`.")
    runbook: Text | None = Field(
        None, description="A URL, or a path from the rule file, a rules folder or the project."
    )
    description: str | None = None
    partition_by: Partitioning | None = Field(
        None, description="A date or timestamp column, or `{column, grain, settle, start}`."
    )
    loaded_at: Watermark | None = Field(
        None,
        description="A warehouse's [watermark](postgres.md#how-changes-are-found): a column, or `{column, overlap}`.",
    )
    write: Annotated[WriteOption, BeforeValidator(_write, Literal["replace", "append"] | WriteOption)] | None = Field(
        None, description="`replace` (the default), `append`, or `{merge: [key]}`."
    )
    audit_branch: Annotated[Text, AfterValidator(_audit_branch)] | None = Field(
        None, description="The Iceberg [branch](branches.md) that other jobs write to: a name, or a pattern with `*`."
    )
    mode: Annotated[Literal["enforce", "observe"], AnyCase] | None = None
    timezone: Annotated[Text, AfterValidator(_zone_name)] | None = Field(
        None, description="Of days, deadlines and zoneless times; by default UTC."
    )
    country: Annotated[Text, AfterValidator(country_code)] | None = Field(
        None, description="Its holiday calendar, such as `DE` or `DE-BY`."
    )
    unmasked: Names | None = Field(None, description="Columns whose values may be shown.")
    pii: Names | None = Field(None, description="Columns of personal data, which stay masked.")
    segments: Annotated[tuple[Text, ...], OneOrMany] | None = Field(
        None, description="The columns that divide it into segments; by default a few with few values. `[]` is none."
    )
    max_quarantine: Share | None = Field(None, description="Above this share of a batch, it is held; by default 5%.")
    query: SqlQuery | None = Field(None, description="Makes it a built table. Its lineage is parsed.")
    depends_on: Annotated[tuple[Dependency, ...], OneOrMany] | None = Field(
        None, description="Lineage that no query shows: names, or `{table, window}`."
    )
    column_lineage: dict[Text, Origin] | None = Field(
        None,
        description="For each column, what no query shows: `table.column`s, or `{from, kind, masking, description}`.",
    )
    defaults: dict[DefaultName, Switch] | None = Field(
        None, description="`off`, `on` or a severity for a default check, by name."
    )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name in _TABLE_KEYS}


_TABLE_KEYS = frozenset(TableOptions.model_fields)


ROW_OPTIONS = frozenset({"mostly", "nulls", "max_quarantine"})
PATTERN_OPTIONS = frozenset({"column_type", "except_columns"})


class RuleOptions(Strict):
    id: Annotated[Text, Field(max_length=200)] | None = Field(
        None, description="By default derived from the kind, columns, SQL, `where` and `by`."
    )
    severity: Severity | None = Field(
        None, description="`block`, `quarantine`, `high`, `warn` or `low`; by default the tier's."
    )
    where: SqlExpression | None = Field(
        None, description="Judge only the rows for which this SQL is true. Not for rules on the schema or on commits."
    )
    by: Columns | None = Field(
        None, description="Judge each [group](rules.md#groups) of these columns by itself. On `freshness` it is `per`."
    )
    column_type: Annotated[tuple[Declared, ...], OneOrMany] = Field(
        (), description="With a [pattern](columns.md) as the column: only columns of these types, such as `text`."
    )
    except_columns: Names = Field((), description="With a pattern as the column: names or patterns to leave out.")
    if_present: bool = Field(False, description="Apply the rule only to a table that [has its columns](columns.md).")
    reason: str | None = Field(None, description="Why it matters, for whoever is notified that it failed.")
    owner: Text | None = Field(None, description="By default the table's.")
    consumers: Consumers = ()
    runbook: Text | None = Field(None, description="By default the table's.")
    dimension: Annotated[Dimension, AnyCase] | None = None
    stage: Annotated[Stage, AnyCase] | None = None
    added: date | None = Field(None, description="The day it was written.")
    scope: Annotated[Extent, AnyCase] | None = Field(
        None, description="Not for monitors, scheduled checks, or rules on the schema or the write."
    )
    mostly: Share | None = Field(None, description="Row rules: the least share of checked rows that must pass.")
    nulls: Annotated[Literal["pass", "fail"], AnyCase] | None = Field(
        None, description="Row rules: whether a NULL passes or fails, for kinds that do not decide that themselves."
    )
    max_quarantine: Share | None = Field(
        None, description="With `severity: quarantine`: above this share of the batch, it is held."
    )
    examples: Examples | None = Field(None, description="Rows that it must pass or fail; see [dq test](authoring.md).")
