"""Reads a table file, which has the options and checks of one table, or of a pattern of tables."""

from collections.abc import Container
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from dq_assets.model.queries.dialects import Dialect
from dq_assets.model.values import AnyCase, Text, WrittenTableName
from dq_assets.rules.contracts.linking import LinkedDraft
from dq_assets.rules.drafts import RuleDraft, TableDraft
from dq_assets.rules.files.options import Names, TableOptions
from dq_assets.rules.files.rule_reader import read_rule
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, Seq, line_of
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.patterns.selection import Narrowing, is_pattern
from dq_assets.rules.templates.template import has_key
from dq_assets.rules.templates.using import read_use


class Head(Narrowing):
    table: WrittenTableName
    dialect: Annotated[Dialect, AnyCase] = "duckdb"
    contract: Text | None = None
    drop: Names = Field((), description="The ids of [inherited rules](reuse.md#patterns) to leave out.")


_HEAD_KEYS = tuple(Head.model_fields)


def read_table_file(document: Map, reader: FileReader) -> list[TableDraft]:
    head_keys, rest = reader.merged(document.line, document).split(_HEAD_KEYS)
    checks, option_keys = rest.split({"checks"})
    head = reader.validate(Head, head_keys, document.line)
    reader = replace(reader, context={**reader.context, "dialect": head.dialect if head else "duckdb"})
    options = reader.validate(TableOptions, option_keys, document.line, also_known=["checks", *_HEAD_KEYS])
    rules = read_checks(checks.get("checks"), checks.lines.get("checks", document.line), reader)
    if head is None:
        return []
    place, options = reader.place(head_keys.lines["table"]), options or _sound_options(option_keys, reader)
    if is_pattern(head.table):
        for key in head_keys.keys() & {"contract", "drop"}:
            reader.refuse(head_keys.lines[key], f"a pattern takes no {key}; put it in the table's own file")
        if why := head.why_circular(options):
            reader.refuse(place.line, why)
        return [PatternDraft.of([head.table], place, options=options, rules=rules, narrowing=head)]
    for key in head_keys.keys() & Narrowing.model_fields.keys():
        reader.refuse(head_keys.lines[key], f'{key} narrows a pattern, like table: "raw.*"; remove it from this file')
    drops = tuple((id_, reader.place(line_of(head_keys, ("drop", at), 1))) for at, id_ in enumerate(head.drop))
    if "contract" not in head_keys:
        return [TableDraft(head.table, place, options, rules, drops)]
    path, _, dataset = (head.contract or "").partition("#")
    link = reader.place(head_keys.lines["contract"])
    return [LinkedDraft(head.table, place, options, rules, drops, path=path, dataset=dataset or None, link_place=link)]


def read_checks(items: Any, line: int, reader: FileReader) -> tuple[RuleDraft, ...]:
    """Read the list under `checks`, whose items are rules and uses of templates."""
    if items and not isinstance(items, Seq):
        reader.refuse(line, 'checks: expected a list; start each check with "- "')
        return ()
    rules: list[RuleDraft | None] = []
    for position, item in enumerate(items or ()):
        at = items.lines[position]
        rules += read_use(item, at, reader) if has_key(item, "use") else [read_rule(item, at, reader)]
    return tuple(filter(None, rules))


def _sound_options(keys: Map, reader: FileReader) -> TableOptions:
    """Returns the options that are valid alone, so that a closed table keeps its owner, query and partitions."""

    def validated(names: Container[str]) -> TableOptions | None:
        return replace(reader, problems=[]).validate(TableOptions, keys.split(names)[0], keys.line)

    sound = {name for name in keys if name in TableOptions.model_fields and validated({name}) is not None}
    return validated(sound) or TableOptions()
