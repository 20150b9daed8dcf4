"""The keys that describe a table, and those that every rule takes."""

from datetime import date
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from dq_assets.model.check import Dimension, Extent
from dq_assets.model.errors import suggestion
from dq_assets.model.partition import Partitioning
from dq_assets.model.severity import Severity
from dq_assets.model.table import Consumer, Dependency, Stage
from dq_assets.model.user_sql import SqlExpression, SqlQuery
from dq_assets.model.values import AnyCase, Columns, OneOrMany, Share, Strict, Text, lower_case


def _zone_name(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
        if name.lower() not in known:
            raise ValueError(f'unknown time zone "{name}"; {suggestion(name, known.values(), 3)}') from None
        return known[name.lower()]


def _write(given: Any) -> Any:
    mode = lower_case(given)
    merges = isinstance(given, dict) and list(given) == ["merge"]
    if not (merges or mode in ("replace", "append") or isinstance(given, Write)):
        raise ValueError("write replace, append, or {merge: [key columns]}")
    return {"mode": mode} if isinstance(mode, str) else given


class Write(Strict):
    mode: Literal["replace", "append"] | None = None
    merge: Columns = ()


Tier = Annotated[int, Field(ge=1, le=3)]
Consumers = Annotated[tuple[Consumer, ...], OneOrMany]
Names = Annotated[tuple[Text, ...], OneOrMany]
DefaultName = Literal["schema", "empty_batch", "freshness", "volume", "null_share", "category_drift"]
Switch = Annotated[
    Literal["off", "on", "block", "high", "warn", "low"],
    BeforeValidator(
        lambda word: {"false": "off", "true": "on", "critical": "block", "medium": "warn"}.get(
            str(word).lower(), lower_case(word)
        )
    ),
]


class TableOptions(Strict):
    """What a table file, or a pattern in `dq.yaml`, may say about a table."""

    tier: Tier | None = None
    owner: Text | None = None
    domain: Text | None = Field(None, description="By default the table's folder under `rules/`, else its namespace.")
    consumers: Consumers | None = None
    runbook: Text | None = None
    description: str | None = None
    partition_by: Partitioning | None = None
    write: Annotated[Write, BeforeValidator(_write)] | None = None
    mode: Annotated[Literal["enforce", "observe"], AnyCase] | None = None
    timezone: Annotated[Text, AfterValidator(_zone_name)] | None = None
    country: Annotated[Text, AfterValidator(str.upper)] | None = None
    unmasked: Names | None = None
    pii: Names | None = None
    max_quarantine: Share | None = None
    query: SqlQuery | None = None
    depends_on: Annotated[tuple[Dependency, ...], OneOrMany] | None = None
    defaults: dict[DefaultName, Switch] | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name in TableOptions.model_fields if (value := getattr(self, name)) is not None}


class RuleOptions(Strict):
    id: Annotated[Text, Field(max_length=200)] | None = None
    severity: Severity | None = None
    where: SqlExpression | None = None
    reason: str | None = None
    owner: Text | None = None
    consumers: Consumers = ()
    runbook: Text | None = None
    dimension: Annotated[Dimension, AnyCase] | None = None
    stage: Annotated[Stage, AnyCase] | None = None
    added: date | None = None
    scope: Annotated[Extent, AnyCase] | None = None
    mostly: Share | None = Field(None, description="Row rules: the least share of checked rows that must hold.")
    nulls: Annotated[Literal["pass", "fail"], AnyCase] | None = Field(None, description="Row rules.")
    max_quarantine: Share | None = Field(None, description="Above this share of the batch, it is held.")
