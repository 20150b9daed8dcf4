"""Turns a `use` of a template into rules."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field

from dq_assets.model.errors import Problem, RuleError, suggestion
from dq_assets.model.origins import RuleOrigin
from dq_assets.model.queries.filled import Argument
from dq_assets.model.values import Strict, Text
from dq_assets.rules.drafts import RuleDraft
from dq_assets.rules.files.rule_reader import read_rule
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, as_read, line_of
from dq_assets.rules.templates.library import Lookup, problems_of
from dq_assets.rules.templates.template import Template
from dq_assets.rules.variables.environments import Variables
from dq_assets.rules.variables.filling import fill

MAX_RULES = 20_000
# The options of a rule that a use may set for all the template's rules.
USE_OPTIONS = ("severity", "reason", "owner", "consumers", "runbook", "stage", "added")


class Use(Strict):
    use: Text = Field(description="A template's name.")
    arguments: dict[Text, Any] = Field({}, alias="with", description="A value for each of its parameters.")


def read_use(item: Map, line: int, reader: FileReader) -> list[RuleDraft]:
    """Return the rules of one `use` item, each at the place of that item. Problems are reported to the reader."""
    options, own = reader.merged(line, item).split(USE_OPTIONS)
    use = reader.validate(Use, own, line, "use", also_known=USE_OPTIONS)
    lookup: Lookup = reader.context.get("templates") or Lookup({}, Variables())
    template = use and _usable(use.use, line, lookup, reader)
    if not use or not template:
        return []
    lookup.rules_given += len(template.checks)
    if lookup.rules_given > MAX_RULES:
        message = f"templates give this file more than {MAX_RULES:,} rules; split it, or use a pattern"
        raise RuleError([*reader.problems, Problem(reader.place(line), message)])
    arguments = _arguments(template, use.arguments, own, lookup.variables, reader)
    if arguments is None:
        return []
    rules, problems = instantiate(template, arguments, lookup.variables, reader, options)
    for problem in problems:
        reader.refuse(line, f'in the template "{template.name}" at {problem.place}: {problem.message}')
    place = reader.place(line)
    return [replace(rule, place=place, id_place=place) for rule in rules]


def _usable(name: str, line: int, lookup: Lookup, reader: FileReader) -> Template | None:
    found = lookup.find(name)
    if not found:
        hint = suggestion(name, lookup.library).removesuffix("?")
        reader.refuse(line, f'unknown template "{name}" ({hint}); correct it, or add a file with "template: {name}"')
    elif problems := problems_of(found):
        reader.refuse(line, f'the template "{name}" has a mistake at {problems[0]}')
    else:
        return found[0]
    return None


def _arguments(
    template: Template, given: Mapping[str, Any], written: Map, variables: Variables, reader: FileReader
) -> dict[str, Argument] | None:
    def refuse(name: str, text: str) -> None:
        line = line_of(written, ("with", name), written.line)
        reader.refuse(line, f'the template "{template.name}" at {template.place}: {text}')

    arguments, unknown = {}, given.keys() - template.parameters.keys()
    for name in unknown:
        refuse(name, f'unknown parameter "{name}"; {suggestion(name, template.parameters)}')
    for name, parameter in template.parameters.items() if not unknown else ():
        if name not in given and parameter.default is None:
            refuse(name, f'"{name}" is missing; add it under with')
            continue
        try:
            value = given[name] if name in given else own_value(template, parameter.default, variables)
            arguments[name] = parameter.argument(value)
        except (ValueError, RuleError) as error:
            refuse(name, f"{name}: {error}")
    return arguments if not unknown and len(arguments) == len(template.parameters) else None


def own_value(template: Template, value: Any, variables: Variables) -> Any:
    """Return a parameter's default or example with its variables filled in, or raise RuleError."""
    written = as_read({"value": list(value) if isinstance(value, tuple) else value}, template.place.line)
    return fill(written, template.place.line, variables, FileReader(template.place.file))["value"]


def instantiate(
    template: Template, arguments: Mapping[str, Argument], variables: Variables, user: FileReader, options: Map | None
) -> tuple[list[RuleDraft], list[Problem]]:
    """Read the template's checks with these arguments, and return its rules and problems at their places in it.

    `options` are those of a use, whose rules get no examples, as these are written for other arguments.
    """
    context = {**user.context, "dialect": template.dialect, "path": template.path}
    reader = FileReader(template.place.file, context, known_rules=user.known_rules)
    scope = replace(variables, arguments={**variables.arguments, **arguments})
    rules = []
    try:
        for position, written in enumerate(template.checks):
            line = template.checks.lines[position]
            is_used = options is not None and isinstance(written, Map)
            item = fill(_without(written, {"examples", *(options or ())}) if is_used else written, line, scope, reader)
            for key, value in (options or {}).items() if is_used else ():
                item.put(key, value, line)
            if rule := read_rule(item, line, reader):
                rules.append(replace(rule, origin=RuleOrigin(template=template.name, defined_at=rule.place)))
    except RuleError as error:
        reader.problems += error.problems
    return rules, reader.problems


def _without(item: Map, options: Container[str]) -> Map:
    """Return the check without these options, whether they stand beside its kind or inside it."""

    def others(mapping: Map) -> Map:
        return mapping.split([key for key in mapping if key.lower() in options])[1]

    kept = others(item)
    kept.update({key: others(value) for key, value in kept.items() if isinstance(value, Map)})
    return kept
