"""Writes the reference page of kinds from the registry. `make docs` prints it into docs/kinds.md."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dq_assets.checks import writable_kinds
from dq_assets.model.kind import Check
from dq_assets.rules.files.options import RuleOptions
from dq_assets.rules.generating.json_schema import spellings, summary, table_keys
from dq_assets.rules.templates.template import TemplateKeys
from dq_assets.rules.templates.using import USE_OPTIONS, Use

_INTRODUCTION = """\
# Kinds of check

<!-- Written by `make docs` from the classes in dq_assets/checks/. Edit those. -->

A row rule judges each row, so it takes `mostly` and `nulls`, and can quarantine. Options go inside the kind's mapping
or beside it. [Rules](rules.md) explains what they share."""


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{word}`" for word in get_args(annotation)]
    inner = () if get_origin(annotation) is dict else get_args(annotation)
    return [word for argument in inner for word in _choices(argument)]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return (
        ""
        if field.default in (None, (), {}) or field.default_factory or isinstance(field.default, BaseModel)
        else f"`{str(field.default).lower()}`"
    )


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _options(model: type[BaseModel]) -> str:
    rows = [_row("Key", "Default", "Notes"), "|---|---|---|"]
    for name, field in model.model_fields.items():
        choices = _choices(field.annotation)
        notes = [field.description, f"One of {', '.join(choices)}." if choices else None]
        keys = " or ".join(f"`{key}`" for key in spellings(model, name))
        rows.append(_row(keys, _default(field), " ".join(filter(None, notes))))
    return "\n".join(rows)


def _section(kind: type[Check]) -> Iterator[str]:
    yield f"### {kind.kind}"
    yield summary(kind) + (f" `{kind.kind}: VALUE` sets `{kind.shorthand}`." if kind.shorthand else "")
    if kind.takes_pattern:
        yield "Its column may be a [pattern](columns.md)."
    if kind.why_no_groups() and "by" not in kind.model_fields:
        yield "It takes no `by`."
    if kind.model_fields:
        yield _options(kind)


def reference_page() -> str:
    kinds = writable_kinds().values()
    index = [_row("Kind", "Dimension", "Row rule"), "|---|---|---|"]
    index += [_row(f"[`{k.kind}`](#{k.kind})", k.dimension, "yes" if k.judges_rows else "no") for k in kinds]
    parts = [_INTRODUCTION, "\n".join(index), "## Options of every rule", _options(RuleOptions)]
    parts += ["## Keys of a table file", "Besides these, `checks` lists its rules.", _options(table_keys())]
    parts += ["## Keys of a template", "Besides these, `checks` lists its rules.", _options(TemplateKeys)]
    beside = ", ".join(f"`{key}`" for key in USE_OPTIONS)
    parts += [f"A check that uses a template has the keys below, and may set {beside}.", _options(Use)]
    parts += ["## Options of each kind", *(part for kind in kinds for part in _section(kind))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(reference_page(), end="")
