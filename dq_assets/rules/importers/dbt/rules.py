"""Turns one dbt test, with its config, into checks."""

import re
from collections.abc import Mapping
from typing import Any

from dq_assets.model import sql
from dq_assets.model.queries.user_sql import parse_sql
from dq_assets.model.values import parse_number
from dq_assets.rules.importers.dbt.aggregates import TABLE_TESTS
from dq_assets.rules.importers.dbt.columns import COLUMN_TESTS
from dq_assets.rules.importers.dbt.translation import DbtTest, TranslatedTest, is_true, no_rows, resolved
from dq_assets.rules.importers.sql_templates import spelled

_TRANSLATORS = COLUMN_TESTS | TABLE_TESTS
_CONFIG = {"severity", "where", "enabled", "warn_if", "error_if", "fail_calc", "name", "description", "meta", "tags"}
_CONFIG |= {"limit", "store_failures", "store_failures_as", "schema", "database", "alias"}
_FILTERS = ("row_condition", "from_condition", "condition")
_ANY_FAILURE = {"max": 0}


def parts_of(item: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return a test's name, arguments and config, in whichever of dbt's forms it is written."""
    if isinstance(item, str):
        return item, {}, {}
    if not isinstance(item, dict) or not item:
        raise ValueError("a test is a name, or a name and its arguments")
    name = str(item.get("test_name") or next(iter(item)))
    if "test_name" not in item and (len(item) > 1 or not isinstance(item[name], dict | None)):
        raise ValueError(f"the arguments of {name} must be keys and values, indented below it")
    body = dict(item if "test_name" in item else item[name] or {})
    body.pop("test_name", None)
    nested = body.pop("arguments", None) or {}
    if not isinstance(nested, dict) or not all(isinstance(part.get("config") or {}, dict) for part in (body, nested)):
        raise ValueError(f"arguments and config of {name} must be keys and values")
    # dbt merges `arguments` into the test, so settings may stand there too.
    config = (body.get("config") or {}) | (nested.get("config") or {})
    body = {key: value for key, value in (body | nested).items() if key != "config"}
    arguments = {key: value for key, value in body.items() if key not in _CONFIG}
    return name.removeprefix("dbt."), arguments, {key: body[key] for key in body if key in _CONFIG} | config


def checks_for(name: str, test: DbtTest, config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the checks for one dbt test, or raise ValueError with the reason why it must be left out."""
    if not is_true(config.get("enabled") or True):
        raise ValueError("it is disabled")
    if name not in _TRANSLATORS:
        raise ValueError("this test has no counterpart; write it as a sql or expression check")
    if str(config.get("fail_calc") or "count(*)").lower().replace(" ", "") != "count(*)":
        raise ValueError("fail_calc has no counterpart; write it as a sql check")
    translation = _TRANSLATORS[name](test)
    if test.is_computed:
        if translation.failures is None:
            raise ValueError("its column is an expression; write it as a sql check")
        translation = no_rows(translation.failures)
    texts = (resolved(config.get("where")), *map(test.get, _FILTERS))
    conditions = [parse_sql(text, query=False).tree for text in texts if text]
    where = {"where": spelled(sql.all_of(*conditions))} if conditions else {}
    if unread := [key for key, value in test.arguments.items() if key not in test.read and value is not None]:
        raise ValueError(f"{', '.join(unread)} has no counterpart; write it as a sql check")
    return [
        check | where | {"severity": severity}
        for severity, allowed in _levels(config).items()
        for check in _allowing(translation, allowed, resolved(config.get("limit")))
    ]


def _levels(config: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    severity = str(resolved(config.get("severity") or "error")).lower()
    if severity not in ("warn", "error"):
        raise ValueError(f'"{severity}" is not a dbt severity; write warn or error')
    warn = _allowed(config.get("warn_if"))
    if severity == "warn":
        return {"warn": warn}
    error = _allowed(config.get("error_if"))
    return {"block": error} if error in (warn, _ANY_FAILURE) else {"block": error, "warn": warn}


def _allowed(condition: Any) -> dict[str, int]:
    """Return the bounds on the number of failures within which dbt's `warn_if` or `error_if` is false."""
    match = re.fullmatch(r"(>=|<=|!=|<>|>|<|=(?=0$))(\d{1,18})", str(resolved(condition) or "!=0").replace(" ", ""))
    if match is None:
        raise ValueError(f'the threshold "{condition}" is not a simple comparison; write it like ">10"')
    count = int(match[2])
    one_sided = {
        ">": {"max": count},
        ">=": {"max": count - 1},
        "<": {"min": count},
        "<=": {"min": count + 1},
        "=": {"min": 1},
    }
    return one_sided.get(match[1]) or ({"min": count, "max": count} if count else _ANY_FAILURE)


def _allowing(translation: TranslatedTest, allowed: dict[str, int], limit: Any) -> list[dict[str, Any]]:
    if allowed == _ANY_FAILURE:
        return translation.checks
    if allowed == {"min": 0}:
        return []
    if translation.fails_once and "min" not in allowed:
        return []  # one failure never reaches the threshold
    counted = translation.count
    if counted is None and translation.failures is not None:
        failures = sql.subquery(translation.failures, "failures")
        if limit is not None:  # dbt counts only the rows that are left
            failures = sql.subquery(sql.select(source=failures).limit(int(parse_number(limit))), "kept")
        counted = sql.select(sql.count(), source=failures)
    if counted is None:
        raise ValueError("warn_if and error_if have no counterpart for this test; write it as a sql check")
    return [{"sql": spelled(counted), "expect": allowed}]
