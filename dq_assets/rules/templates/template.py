"""Reads a template's definition. Its checks are read at each use, once their arguments are known."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dq_assets.model.errors import Place, Problem, suggestion
from dq_assets.model.queries.dialects import Dialect
from dq_assets.model.queries.filled import REFERENCE
from dq_assets.model.values import AnyCase, Strict
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, Seq
from dq_assets.rules.templates.parameters import Parameter
from dq_assets.rules.variables.environments import Name, Variables


class TemplateKeys(Strict):
    template: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = Field(description="Its name, for `use`.")
    description: str | None = None
    parameters: dict[Name, Parameter] = Field(
        {}, description="For each name, a [type](reuse.md#templates), or `{type, default, example, description}`."
    )
    dialect: Annotated[Dialect, AnyCase] = "duckdb"


@dataclass(frozen=True, eq=False)
class Template:
    name: str
    place: Place
    path: Path
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    dialect: str = "duckdb"
    checks: Seq = field(default_factory=Seq)
    # With any, it cannot be used.
    problems: tuple[Problem, ...] = ()


def has_key(document: Any, key: str) -> bool:
    return isinstance(document, Map) and key in map(str.lower, document)


def is_template(document: Any) -> bool:
    return has_key(document, "template") and not has_key(document, "table") and not has_key(document, "dataset")


def read_template(document: Map, file: str, path: Path, variables: Variables) -> Template:
    reader = FileReader(file)
    written, rest = reader.merged(document.line, document).split({"checks"})
    keys = reader.validate(TemplateKeys, rest, document.line, also_known=["checks"])
    name, place, checks = str(rest["template"]), reader.place(rest.lines["template"]), written.get("checks")
    if not isinstance(checks, Seq) or not checks:
        reader.refuse(written.lines.get("checks", place.line), 'a template needs checks; start each with "- "')
    elif keys:
        _refuse_misuse(keys, checks, rest, variables, reader)
        return Template(name, place, path, keys.parameters, keys.dialect, checks, tuple(reader.problems))
    return Template(name, place, path, problems=tuple(reader.problems))


def _refuse_misuse(keys: TemplateKeys, checks: Seq, written: Map, variables: Variables, reader: FileReader) -> None:
    for position, item in enumerate(checks):
        if has_key(item, "use"):
            reader.refuse(checks.lines[position], "a template cannot use another; use both from the table's file")
    known, used = {*keys.parameters, *variables.arguments, *variables.unset}, set()
    for line, name in _references(checks, checks.line):
        used.add(name)
        if name not in known:
            reader.refuse(line, f"${{{name}}} is neither a parameter nor a variable; {suggestion(name, known)}")
    for name in keys.parameters.keys() - used if used <= known else ():
        reader.refuse(written["parameters"].lines[name], f"no check reads ${{{name}}}; use it, or remove the parameter")


def _references(node: Any, line: int) -> Iterator[tuple[int, str]]:
    if isinstance(node, str):
        yield from ((line, match["name"]) for match in REFERENCE.finditer(node) if not match["escaped"])
    elif isinstance(node, Map | Seq):
        lines: dict[Any, int] = node.lines
        for key, inner in lines.items():
            yield from _references(key, inner)
            yield from _references(node[key], inner)
