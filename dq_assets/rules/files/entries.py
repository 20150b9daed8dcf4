"""Reads a rule file that is a list of entries, each of which is one rule on any table."""

from typing import Any

from dq_assets.checks import writable_kinds
from dq_assets.model.errors import suggestion
from dq_assets.model.queries.filled import Filled
from dq_assets.model.values import Strict, WrittenTableName
from dq_assets.rules import gx
from dq_assets.rules.drafts import RuleDraft, TableDraft
from dq_assets.rules.files.options import RuleOptions
from dq_assets.rules.files.rule_reader import read_rule
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, Seq, as_read, line_of

_EXAMPLE = '"check: {type: not_null, column: id}"'


class _Head(Strict):
    dataset: WrittenTableName


def read_entries(document: Seq, reader: FileReader) -> list[TableDraft]:
    drafts = [_read_entry(entry, document.lines[position], reader) for position, entry in enumerate(document)]
    return [draft for draft in drafts if draft]


def _read_entry(given: Any, line: int, reader: FileReader) -> TableDraft | None:
    if not isinstance(given, Map):
        reader.refuse(line, f'an entry needs "dataset: NAME" and a check, like {_EXAMPLE}')
        return None
    entry = reader.merged(line, given)
    _refuse_unknown(entry, [*RuleOptions.model_fields, "dataset", "check"], reader)
    head = reader.validate(_Head, entry.split({"dataset"})[0], line)
    check = entry.get("check")
    if not isinstance(check, Map) or not check:
        reader.refuse(entry.lines.get("check", line), f"this entry needs a check, like {_EXAMPLE}")
        return None
    options, _ = entry.split(RuleOptions.model_fields)
    rule = _read_check(reader.merged(entry.lines["check"], check, options), reader)
    if head is None:
        return None
    return TableDraft(head.dataset, reader.place(entry.lines["dataset"]), rules=(rule,) if rule else ())


def _read_check(check: Map, reader: FileReader) -> RuleDraft | None:
    kind = str(check.get("type", "")).lower()
    if kind == "expectation" or "expectation" in check or kind.startswith("expect_") or kind in gx.SUPPORTED:
        return _read_expectation(check, reader)
    if "type" not in check:
        return read_rule(check, check.line, reader)
    line = check.lines["type"]
    if kind not in writable_kinds():
        reader.refuse(line, f'unknown check "{kind}"; {suggestion(kind, ["expectation", *writable_kinds()])}')
        return None
    _, options = check.split({"type"})
    if kind in options:  # as in {type: sql, sql: "..."}
        return read_rule(options, line, reader)
    item = Map(line)
    item.put(kind, options, line)
    return read_rule(item, line, reader)


def _read_expectation(check: Map, reader: FileReader) -> RuleDraft | None:
    _refuse_unknown(check, [*RuleOptions.model_fields, "type", "expectation", "kwargs"], reader)
    key = "expectation" if "expectation" in check else "type"
    name, line, kwargs = check[key], check.lines[key], check.get("kwargs") or Map()
    if not isinstance(name, str) or name.lower() == "expectation":
        reader.refuse(line, 'name the expectation, like "expectation: expect_column_values_to_not_be_null"')
        return None
    if not isinstance(kwargs, Map):
        reader.refuse(check.lines["kwargs"], "kwargs: expected keys and values, like {column: id}")
        return None
    if "mostly" in check:
        if "mostly" in kwargs:
            reader.refuse(check.lines["mostly"], f'"mostly" is also on line {kwargs.lines["mostly"]}; keep one')
        _, kwargs = kwargs.split({"mostly"})  # a copy, since an alias may share it
        kwargs.put("mostly", check["mostly"], check.lines["mostly"])
    # A translation rewrites these as text, where a variable could become a part of the syntax.
    as_sql = (check.get("where"), kwargs.get("row_condition"), kwargs.get("unexpected_rows_query"))
    if any(isinstance(text, Filled) and text.arguments for text in as_sql):
        reader.refuse(line, f"{name}: the SQL of an expectation takes no variable; write the rule in a table file")
        return None
    try:
        rule = gx.translate(name, kwargs, check.get("where"))
    except gx.UntranslatableError as error:
        reader.refuse(line_of(kwargs, (error.key or "",), line), f"{name}: {error}")
        return None
    item = as_read({**rule, **gx.annotations(kwargs)}, line)
    if "mostly" in item:
        item.lines["mostly"] = kwargs.lines["mostly"]
    for option in check.keys() & RuleOptions.model_fields.keys() - {"where", "mostly"}:
        item.put(option, check[option], check.lines[option])
    own = FileReader(reader.file, reader.context)
    draft = read_rule(item, line, own)
    for problem in own.problems:
        reader.refuse(problem.place.line, f"{name}: {problem.message}")
    return draft


def _refuse_unknown(mapping: Map, known: list[str], reader: FileReader) -> None:
    for key in mapping.keys() - known:
        reader.refuse(mapping.lines[key], f'unknown key "{key}"; {suggestion(key, known)}')
