"""Lints patterns and templates, and gives each a stand-in table on which its examples can run."""

from collections.abc import Iterator
from dataclasses import replace

from dq_assets.model.errors import Problem, RuleError
from dq_assets.model.queries.filled import REFERENCE
from dq_assets.model.table import TableSpec
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.lint import LintFinding, written_rules
from dq_assets.rules.resolve import resolve_table
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import Settings
from dq_assets.rules.templates.template import Template, has_key
from dq_assets.rules.templates.using import instantiate, own_value


def stand_ins(rulebook: Rulebook) -> tuple[list[TableSpec], list[Problem]]:
    """Return a table for each pattern and template, with its rules, and the problems that templates show on theirs."""
    drafts = [
        TableDraft(one.match[0].replace("*", "example"), one.place, one.options, one.rules)
        for one in rulebook.patterns
        if one.rules
    ]
    problems: list[Problem] = []
    for template in (one for namesakes in rulebook.templates.values() for one in namesakes if not one.problems):
        try:
            drafts.append(_with_example_arguments(template, rulebook.settings))
        except RuleError as error:
            problems += error.problems
    # One table for each rule, since rules that share an id would hide each other.
    alone = (replace(draft, rules=(rule,)) for draft in drafts for rule in draft.rules)
    return [resolve_table([draft], None, rulebook.settings)[0] for draft in alone], problems


def _has_examples(template: Template) -> bool:
    items = [item for item in template.checks if isinstance(item, dict)]
    return any(has_key(one, "examples") for item in items for one in (item, *item.values()))


def _with_example_arguments(template: Template, settings: Settings) -> TableDraft:
    """Return the template's rules as a table, which has none if a parameter lacks a value. Raises RuleError."""
    draft, arguments = TableDraft(template.name, template.place), {}
    for name, parameter in template.parameters.items():
        if (value := parameter.for_examples(name)) is not None:
            try:
                arguments[name] = parameter.argument(own_value(template, value, settings.variables))
            except ValueError as error:
                raise RuleError([Problem(template.place, f"{name}: {error}")]) from None
        elif _has_examples(template):
            message = f'the examples need a value for "{name}"; give that parameter an example or a default'
            raise RuleError([Problem(template.place, message)])
        else:
            return draft
    reader = FileReader(template.place.file, {"sets": settings.sets})
    rules, problems = instantiate(template, arguments, settings.variables, reader, None)
    if problems:
        raise RuleError(problems)
    return replace(draft, rules=tuple(rules))


def idle_patterns(rulebook: Rulebook, *, knows_names: bool, knows_traits: bool) -> Iterator[LintFinding]:
    """Yield a finding for each pattern that covers no table. It is an error where all that it goes by is known."""
    applied = {(one.place, one.match, one.select) for table in rulebook for one in table.patterns}
    for pattern in rulebook.patterns:
        if not pattern.describes or (pattern.place, pattern.match, pattern.select) in applied:
            continue
        is_named = any(pattern.names(rulebook.settings.spellings(one.name, in_project=True)) for one in rulebook)
        if knows_traits if is_named else knows_names:
            message = f'the pattern "{pattern.label}" matches no table; correct it, or run dq discover'
            yield LintFinding(pattern.place, "error", "idle-pattern", message)
        else:
            message = (
                f'the pattern "{pattern.label}" matches no table that is known here; run dq discover, so that all are'
            )
            yield LintFinding(pattern.place, "warning", "idle-pattern", message)


def unfilled_variables(rulebook: Rulebook) -> Iterator[LintFinding]:
    """Yield a warning for each rule that takes `${name}` as text, because the project has no variables."""
    tables = () if rulebook.settings.variables.in_use else rulebook
    # A template's references are always filled in.
    rules = {rule.place: rule for table in tables for rule in written_rules(table) if not rule.origin.template}
    for place, rule in rules.items():
        if found := REFERENCE.search(f"{rule.expected()} {rule.where.normalized if rule.where else ''}"):
            name = found["name"]
            message = f"${{{name}}} is taken as text, since dq.yaml has no vars; if it is a variable, declare it there"
            yield LintFinding(place, "warning", "no-variable", message)


def idle_drops(rulebook: Rulebook) -> Iterator[LintFinding]:
    for table in (table for table in rulebook if table.folded_name not in rulebook.problems):
        for id_, place in table.idle_drops:
            message = f'drop: no pattern gives {table.name} a rule "{id_}"; see the ids with dq rules {table.name}'
            yield LintFinding(place, "error", "unknown-rule", message)
