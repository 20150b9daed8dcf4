"""Turns one SodaCL check into rules."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.values import as_list, parse_duration, parse_number, show_duration
from dq_assets.rules.importers.soda.check import (
    SEVERITIES,
    VARIABLE,
    Rule,
    SodaCheck,
    arguments,
    column_name,
    column_sql,
)
from dq_assets.rules.importers.soda.metrics import WHOLE_TABLE, Metric, metric_of
from dq_assets.rules.importers.soda.thresholds import parse_threshold
from dq_assets.rules.importers.sql_templates import fill, spelled

_METRIC = r"""(?P<name>\w+) ?(?:\((?P<arguments>(?:"[^"]*"|`[^`]*`|[^)"`])*)\))? ?(?P<threshold>.*)"""
_FAIL = {"severity": SEVERITIES["fail"]}
_MAX_LINE = 2_000
# These do not change whether a check passes.
_SAMPLING = ("samples limit", "samples columns", "collect failed rows", "failed rows query")
_MONITOR_SETTINGS = (
    "severity_level_parameters",
    "training_dataset_parameters",
    "model",
    "take_over_existing_anomaly_score_check",
)
_MONITOR_ADVICE = "Anomaly checks became monitors, which have their own model and learn from the table's history."
_DEFAULT_SCHEMA_CHECKS = "every table has schema_drift and schema_growth; set their severity under defaults"


def rules_for(check: SodaCheck, groups: exp.Expr | None = None) -> list[Rule]:
    """Return the rules for a check, or raise ValueError. `groups` is the query of the `group by` that it is in."""
    line = " ".join(check.dataset.resolved(check.text).split())
    if len(line) > _MAX_LINE:
        raise ValueError(f"its line is longer than {_MAX_LINE:,} characters")
    forms = _FORMS if groups is None else {_METRIC: partial(_in_each_group, groups)}
    for form, translate in forms.items():
        if match := re.fullmatch(form, line):
            rules, labels = list(translate(match, check)), _labels(check)
            if unread := [key for key in check.settings if key not in check.read]:
                raise ValueError(f'"{unread[0]}" has no counterpart in this check, and could change its meaning')
            return [rule | labels for rule in rules]
    raise ValueError('this is no check of SodaCL; write it like "row_count > 0"')


def _labels(check: SodaCheck) -> Rule:
    """Return the rule's reason and id, and drop the keys that only matter to Soda Cloud."""
    labels = {}
    for key, option in (("name", "reason"), ("identity", "id")):
        if isinstance(given := check.get(key), str):
            labels[option] = VARIABLE.sub(r"\1", check.dataset.filled(given))
    if "id" in labels and not re.fullmatch(r"\w[\w.-]{0,99}", labels["id"], re.ASCII):
        del labels["id"]
        check.dropped["identity"] = "it is not a valid id; the rule gets one of its own"
    _drop(check, ("attributes",), "rules have no attributes; the check itself is imported")
    _drop(check, _SAMPLING, "failing rows are sampled and masked by the table's settings; the check itself is imported")
    return labels


def _drop(check: SodaCheck, keys: tuple[str, ...], why: str) -> None:
    check.read.update(keys)
    check.dropped |= {key: why for key in keys if key in check.settings}


def _held_to(metric: Metric, inline: str, check: SodaCheck) -> Iterator[Rule]:
    for severity, threshold in check.levels(inline).items():
        yield from (rule | {"severity": severity} for rule in metric.rules(threshold))


def _standard(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    return _held_to(metric_of(match["name"], arguments(match["arguments"]), check), match["threshold"], check)


def _in_each_group(groups: exp.Expr, match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    if match["arguments"] is not None:
        raise ValueError("in a group by, a check names a column of the query")
    for severity, threshold in check.levels(match["threshold"]).items():
        value = sql.column(match["name"])
        broken = sql.any_of(sql.is_null(value), threshold.broken_by(value))
        failing = sql.select(exp.Star(), source=sql.subquery(groups, "grouped"), where=broken)
        yield {"sql": spelled(failing), "severity": severity}


def _failed_rows(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    condition, query = check.get("fail condition"), check.get("fail query")
    if (condition is None) == (query is None):
        raise ValueError('it needs either "fail condition" or "fail query"')
    if query is not None:  # Soda applies no filter to a query
        rows = check.dataset.sql(query, query=True)
        metric = Metric(sql.select(sql.count(), source=sql.subquery(rows, "failed")), {}, [{"sql": spelled(rows)}])
    else:
        fails, where = check.dataset.sql(condition), check.where(own_filter=False)
        metric = Metric(sql.count(fails), where | WHOLE_TABLE, [{"expression": spelled(sql.negate(fails)), **where}])
    return _held_to(metric, "" if check.settings.keys() & SEVERITIES else "= 0", check)


def _seconds(text: str) -> Decimal:
    return Decimal(int(parse_duration(text).total_seconds()))


def _freshness(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    column, *clock = arguments(match["inside"] or match["after"]) or [""]
    if clock not in ([], ["NOW"]):
        raise ValueError(f"it measures from {clock[0]}, while a freshness rule measures from now")
    for severity, passing in check.levels(match["threshold"], partial(parse_threshold, read=_seconds)).items():
        if passing.low is not None or passing.high is None:
            raise ValueError('a freshness rule has only a greatest age; write it like "< 1d"')
        options = {"column": column_name(column), "max_delay": show_duration(timedelta(seconds=int(passing.high)))}
        yield {"freshness": options, **check.where(), "severity": "warn" if severity == "warn" else "high"}


def _schema(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    levels = {severity: check.get(level) for level, severity in SEVERITIES.items() if level in check.settings}
    if not levels or not all(isinstance(conditions, dict) and conditions for conditions in levels.values()):
        raise ValueError('it needs warn or fail, with conditions such as "when required column missing" below')
    for severity, conditions in levels.items():
        for condition, given in conditions.items():
            try:
                rules = _schema_rules(condition, check.dataset.resolved(given))
            except ValueError as error:
                check.dropped[condition] = str(error)
            else:
                yield from (rule | {"severity": severity} for rule in rules)


def _schema_rules(condition: str, given: Any) -> list[Rule]:
    if condition == "when required column missing":
        return [{"schema": {"columns": [str(name).strip('"`') for name in as_list(given or [])]}}]
    if condition not in ("when wrong column type", "when wrong column index"):
        raise ValueError(_DEFAULT_SCHEMA_CHECKS if condition == "when schema changes" else "it has no counterpart")
    if not isinstance(given, dict) or not given or not all(isinstance(value, str) for value in given.values()):
        raise ValueError("expected a column and its value on each line below it")
    if condition == "when wrong column index":  # Soda counts from 0
        return [{"column_position": {"column": name, "position": parse_number(at) + 1}} for name, at in given.items()]
    # Each column has its own rule, so that one unknown type costs no other.
    return [{"schema": {"columns": {name: type_}}} for name, type_ in given.items()]


def _reference(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    ours, theirs = (arguments(match[side].strip().removeprefix("(").removesuffix(")")) for side in ("ours", "theirs"))
    if not ours or len(ours) != len(theirs):
        raise ValueError("it must name as many columns of the other dataset as of its own")
    other, where = check.dataset.table(match["other"]), check.where(own_filter=False)
    names, to = list(map(column_name, ours)), list(map(column_name, theirs))
    if match["not"]:
        pairs = zip(names, to, strict=True)
        same = sql.all_of(*(sql.compare(sql.column(a, "ours"), exp.EQ, sql.column(b, "theirs")) for a, b in pairs))
        query = "SELECT * FROM own AS ours WHERE EXISTS (SELECT 1 FROM other AS theirs WHERE $same)"
        yield {"sql": spelled(fill(query, other=other, same=same)), **where, **WHOLE_TABLE, **_FAIL}
        return
    yield {"references": {"columns": names, "table": other, "to": to}, **where, **_FAIL}
    if ours[1:]:  # Soda fails a key that is partly NULL, which references passes
        key = list(map(column_sql, ours))
        all_or_none = sql.any_of(sql.all_of(*map(sql.is_null, key)), sql.all_of(*map(sql.not_null, key)))
        yield {"expression": spelled(all_or_none), **where, **_FAIL}


def _same_row_count(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    if match["rest"] or check.dataset.where is not None:
        raise ValueError("it has a filter or names another data source; write it as a reconcile check")
    against = fill("SELECT COUNT(*) FROM other", other=check.dataset.table(match["other"]))
    yield {"reconcile": {"against": spelled(against), "metric": "COUNT(*)"}, **WHOLE_TABLE, **_FAIL}


def _anomaly(match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    if match["threshold"].replace(" ", "") not in ("", "<default"):
        raise ValueError("Soda's anomaly score has no counterpart; write a monitor with a sensitivity")
    metric = metric_of(match["name"], arguments(match["arguments"]), check)
    if metric.is_query:
        raise ValueError("a monitor takes an aggregate, and this metric needs a query")
    _drop(check, _MONITOR_SETTINGS, "the monitor has its own model; set its sensitivity and lookback")
    check.advice.append(_MONITOR_ADVICE)
    monitor: Rule = {"row_count_anomaly": {}} if metric.is_row_count else {"metric_anomaly": spelled(metric.value)}
    yield monitor | {key: value for key, value in metric.options.items() if key == "where"} | {"severity": "warn"}


def _refuse(why: str, match: re.Match[str], check: SodaCheck) -> Iterator[Rule]:
    raise ValueError(why)


_DATASET = r"""(?P<other>(?:"[^"]*"|`[^`]*`|[^ ("`])+)"""
# The first form that a check's line has decides what it is.
_FORMS: dict[str, Callable[[re.Match[str], SodaCheck], Iterator[Rule]]] = {
    "failed rows": _failed_rows,
    "schema": _schema,
    r"freshness(?: ?\((?P<inside>[^)]*)\)| using (?P<after>[^ <>]+)) ?(?P<threshold>.*)": _freshness,
    rf"values in(?P<ours>.+?)must (?P<not>not )?exist in {_DATASET}(?P<theirs>.+)": _reference,
    rf"row_count same as {_DATASET}(?P<rest>.*)": _same_row_count,
    rf"anomaly (?:detection|score) for {_METRIC}": _anomaly,
    r"change .*for .*": partial(_refuse, "no rule compares with earlier scans; write a monitor with min_change"),
    r"distribution_difference\b.*": partial(_refuse, "its reference is in another file; write a kl_divergence check"),
    "group evolution": partial(_refuse, "it has no counterpart; write a has_values check, or a rule with by"),
    _METRIC: _standard,
}
