"""Reads the entries under `tables:` in `dq.yaml` as patterns."""

from pathlib import Path

from dq_assets.model.errors import Problem, RuleError
from dq_assets.rules.drafts import RuleDraft
from dq_assets.rules.files.table_file import read_checks
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.settings.project import SETTINGS_FILE, Settings
from dq_assets.rules.templates.library import Lookup


def settings_patterns(settings: Settings, base: Path, templates: Lookup) -> list[tuple[PatternDraft, list[Problem]]]:
    """Return each entry as a pattern, with the mistakes in its checks."""
    context = {"sets": settings.sets, "path": (settings.folder or base) / SETTINGS_FILE, "templates": templates}
    found = []
    for position, entry in enumerate(settings.tables):
        reader, place = FileReader(SETTINGS_FILE, {**context, "dialect": "duckdb"}), settings.place("tables", position)
        rules: tuple[RuleDraft, ...] = ()
        try:
            rules = read_checks(entry.checks, settings.place("tables", position, "checks").line, reader)
        except RuleError as error:
            reader.problems += error.problems
        describes = "checks" in entry.model_fields_set
        pattern = PatternDraft.of(entry.match, place, options=entry, rules=rules, narrowing=entry, describes=describes)
        found.append((pattern, reader.problems))
    return found
