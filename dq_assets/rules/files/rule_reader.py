"""Reads one rule: its kind, that kind's options, and the options that all kinds take."""

from typing import Any

from dq_assets.checks import writable_kinds
from dq_assets.model.check import RowCheck
from dq_assets.model.errors import suggestion
from dq_assets.model.kind import Check
from dq_assets.model.severity import Severity
from dq_assets.rules.drafts import RuleDraft
from dq_assets.rules.files.column_options import selection_misfits
from dq_assets.rules.files.options import ROW_OPTIONS, RuleOptions
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, content_key

_SHARED_KEYS = frozenset(RuleOptions.model_fields)
_NO_OPTIONS = RuleOptions()


def read_rule(item: Any, line: int, reader: FileReader) -> RuleDraft | None:
    """Read one `{kind: options}` item and return its draft, or None. Problems are reported to the reader."""
    if not isinstance(item, Map) or not item:
        reader.refuse(line, 'a check is a kind and its options, like "not_null: id"')
        return None
    # An estate says `not_null: id` thousands of times, and checks are frozen, so one object serves them all.
    written = (reader.context.get("dialect"), content_key(item))
    if known := reader.known_rules.get(written):
        key, check, options = known
        return _draft(item, key, check, options, reader)
    problems = len(reader.problems)
    key = _kind_key(item, reader)
    if key is None:
        return None
    kind, line = writable_kinds()[key.lower()], item.lines[key]
    given = _flattened(item, key, kind, reader)
    if given is None:
        return None
    shared, own = given.split(_SHARED_KEYS - {"by"} if "by" in kind.model_fields else _SHARED_KEYS)
    check = reader.validate(kind, own, line, kind.kind, also_known=RuleOptions.model_fields)
    options = reader.validate(RuleOptions, shared, line, kind.kind) if shared else _NO_OPTIONS
    if check is None or options is None:
        return None
    _refuse_misfits(check, options, shared, line, reader)
    beside_its_file = bool(check.user_code())
    # Examples know their lines.
    if len(reader.problems) == problems and not beside_its_file and options.examples is None:
        reader.known_rules[written] = key, check, options
    return _draft(item, key, check, options, reader)


def _draft(item: Map, key: str, check: Check, options: RuleOptions, reader: FileReader) -> RuleDraft:
    place = id_place = reader.place(item.lines[key])
    for holder in (item[key], item) if options.id else ():
        for name in holder if isinstance(holder, Map) else ():
            if name.lower() == "id":
                id_place = reader.place(holder.lines[name])
    return RuleDraft(check, options, place, id_place)


def _kind_key(item: Map, reader: FileReader) -> str | None:
    keys = [key for key in item if key.lower() in writable_kinds()]
    if len(keys) > 1:
        reader.refuse(item.lines[keys[1]], f'"{keys[0]}" and "{keys[1]}" are in one item; start each check with "- "')
    elif not keys:
        unknown = next((key for key in item if key.lower() not in RuleOptions.model_fields), None)
        if unknown is None:
            reader.refuse(item.line, f"this check names no kind; accepted: {', '.join(writable_kinds())}")
        else:
            reader.refuse(item.lines[unknown], f'unknown check "{unknown}"; {suggestion(unknown, writable_kinds())}')
    return keys[0] if len(keys) == 1 else None


def _flattened(item: Map, key: str, kind: type[Check], reader: FileReader) -> Map | None:
    """Return the options inside the kind's mapping together with those beside it, or None if they cannot be read."""
    body, line = item[key], item.lines[key]
    inside = body if isinstance(body, Map) else Map(line)
    if body is not None and not isinstance(body, Map):
        if kind.shorthand is None:
            reader.refuse(line, f"{kind.kind} takes keys and values; accepted: {', '.join(kind.model_fields)}")
            return None
        inside.put(kind.shorthand, body, line)
    _, beside = item.split({key})
    return reader.merged(line, inside, beside)


def _refuse_misfits(check: Check, options: RuleOptions, shared: Map, line: int, reader: FileReader) -> None:
    if options.where and not check.takes_where():
        rows = "judges all of a period's rows, and takes no where"
        rows = rows if check.statistical else "reads no rows that where could filter"
        reader.refuse(shared.lines["where"], f"this {check.kind} rule {rows}; remove it")
    if options.by and (why := check.why_no_groups()):
        reader.refuse(shared.lines["by"], f"{check.kind} takes no by: {why}")
    if options.scope and (own := check.own_scope()) not in (None, options.scope):
        reader.refuse(shared.lines["scope"], f"{check.kind} always judges the {own}; remove scope")
    for name, why in selection_misfits(check, options, shared):
        reader.refuse(shared.lines[name], why)
    if isinstance(check, RowCheck):
        for name in (name for name in check.column_names() if "[]" in name and check.no_elements):
            reader.refuse(line, check.refusal_of(name))
        if options.nulls and check.own_nulls not in (None, options.nulls):
            view = "always fails a NULL" if check.own_nulls == "fail" else "counts NULL as a value"
            reader.refuse(shared.lines["nulls"], f"{check.kind} {view}; remove nulls")
        if options.max_quarantine is not None and options.severity is not Severity.QUARANTINE:
            message = "max_quarantine limits a rule that quarantines; add severity: quarantine, or remove it"
            reader.refuse(shared.lines["max_quarantine"], message)
    else:
        for name in shared.keys() & ROW_OPTIONS:
            reader.refuse(
                shared.lines[name], f"{name} is for row rules, and {check.kind} judges no single row; remove it"
            )
        if options.severity is Severity.QUARANTINE:
            message = f"only row rules can quarantine, and {check.kind} judges no single row; use block or high"
            reader.refuse(shared.lines["severity"], message)
