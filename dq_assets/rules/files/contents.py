"""Reads what each rule file says, and reads it again only when it changes or a template that it uses does."""

import re
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.queries.filled import REFERENCE
from dq_assets.model.values import table_name
from dq_assets.rules.contracts.linking import apply
from dq_assets.rules.contracts.reading import is_contract, objects_named, read_contract
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.files.finding import RuleFile
from dq_assets.rules.files.table_file import read_table_file
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, Seq, parse_yaml, read_bytes
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.patterns.selection import is_pattern
from dq_assets.rules.settings.project import Settings
from dq_assets.rules.templates.library import Library, Lookup, library_of
from dq_assets.rules.templates.template import Template, is_template, read_template
from dq_assets.rules.variables.filling import fill

_LINE_START = rb"(?im)^(?:\xef\xbb\xbf)?"
_NAMES_A_TABLE = re.compile(_LINE_START + rb"""(?:table|[ \t-]*dataset)[ \t]*:[ \t]*["']?((?:[\w.*?-]|\$\{\w+\})+)""")
_NAMES_A_TEMPLATE = re.compile(_LINE_START + rb"""template[ \t]*:[ \t]*["']?([\w.-]+)""")
# Quick tests, which may be wrong in saying yes. A NUL is a sign of UTF-16.
_MAY_USE = re.compile(rb"""use["']?\s*:""")
_MAY_BE_SHARED = re.compile(rb"""(?i)template|table["']?\s*:\s*[^\n]*[*$]|\x00""")


@dataclass(frozen=True)
class Content:
    drafts: list[TableDraft] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    patterns: list[PatternDraft] = field(default_factory=list)
    # Set if it uses templates.
    lookup: Lookup | None = None
    # Whether all that it has, or seems to have, is templates.
    only_templates: bool = False


@dataclass(frozen=True)
class _Parsed:
    text: bytes
    documents: list[Any]
    problems: tuple[Problem, ...] = ()


class Contents:
    """What a project's files say, as of the last `update`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._contents: dict[RuleFile, Content] = {}
        self._templates: dict[RuleFile, list[Template]] = {}
        self._known_rules: dict[Hashable, Any] = {}
        self._earlier: dict[RuleFile, Content] = {}
        self.library: Library = {}

    def update(self, files: Collection[RuleFile], shared: Collection[RuleFile] = ()) -> None:
        """Read the files that have changed. Of `shared`, read only those that may have templates or patterns."""
        self._earlier, self._contents, self._known_rules = self._contents, {}, {}
        waiting: dict[RuleFile, _Parsed] = {}
        for file in [*files, *filter(_may_be_shared, shared)]:
            if content := self._earlier.get(file):
                self._contents[file] = content
                continue
            parsed = _parse(file)
            if templates := self._read_templates(file, parsed):
                self._templates[file] = templates
            if _MAY_USE.search(parsed.text):
                waiting[file] = parsed
            else:
                self._contents[file] = self._read(file, parsed)
        self._templates = {
            file: its for file, its in self._templates.items() if file in self._contents or file in waiting
        }
        self.library = library_of(template for its in self._templates.values() for template in its)
        outdated = [file for file, one in self._contents.items() if one.lookup and one.lookup.is_outdated(self.library)]
        for file in [*waiting, *outdated]:
            self._contents[file] = self._read(file, waiting.pop(file) if file in waiting else _parse(file))

    def keep(self, contracts: Iterable[RuleFile]) -> None:
        """Add the files that table files link to."""
        for file in contracts:
            self._contents[file] = self._contents.get(file) or self._earlier.get(file) or self._read(file, _parse(file))

    def of(self, file: RuleFile | None) -> Content:
        return (file and self._contents.get(file)) or Content()

    def _read_templates(self, file: RuleFile, parsed: _Parsed) -> list[Template]:
        if parsed.problems:
            names = dict.fromkeys(found.decode() for found in _NAMES_A_TEMPLATE.findall(parsed.text))
            return [Template(name, Place(file.shown), file.path, problems=parsed.problems) for name in names]
        try:
            written = filter(is_template, parsed.documents)
            return [read_template(one, file.shown, file.path, self._settings.variables) for one in written]
        except RuleError as error:  # too many problems
            return self._read_templates(file, _Parsed(parsed.text, [], error.problems))

    def _read(self, file: RuleFile, parsed: _Parsed) -> Content:
        lookup = Lookup(self.library, self._settings.variables)
        context = {"sets": self._settings.sets, "path": file.path, "templates": lookup}
        reader = FileReader(file.shown, context, list(parsed.problems), self._known_rules)
        drafts = []
        documents = [document for document in parsed.documents if not is_template(document)]
        try:
            for document in documents:
                # A contract is another party's document, and means the same everywhere.
                if b"$" in parsed.text and not is_contract(document):
                    document = fill(document, 1, self._settings.variables, reader)
                drafts += read_document(document, reader)
        except RuleError as error:
            reader.problems += error.problems
        for draft in drafts:
            if is_pattern(draft.name) and not isinstance(draft, PatternDraft):
                message = f'"{draft.name}" is a pattern, which only a table file can be; start one with "table:"'
                reader.problems.append(Problem(draft.place, message))
        drafts = [draft for draft in drafts if isinstance(draft, PatternDraft) or not is_pattern(draft.name)]
        if reader.problems:
            drafts += self._seemingly_about(file, parsed.text, {draft.name for draft in drafts})
        patterns = [draft for draft in drafts if isinstance(draft, PatternDraft)]
        tables = [draft for draft in drafts if not isinstance(draft, PatternDraft)] if patterns else drafts
        only_templates = file in self._templates and not documents and not drafts
        return Content(tables, reader.problems, patterns, lookup if lookup.asked else None, only_templates)

    def _seemingly_about(self, file: RuleFile, text: bytes, known: Collection[str]) -> list[TableDraft]:
        """Return empty drafts for the other tables that a broken file names, which shows even if it does not parse."""

        def value(reference: re.Match[str]) -> str:
            argument = self._settings.variables.arguments.get(reference["name"])
            return argument.value if argument and isinstance(argument.value, str) else "*"

        named = [REFERENCE.sub(value, found.decode()) for found in _NAMES_A_TABLE.findall(text) + objects_named(text)]
        drafts, place = [], Place(file.shown)
        for name in (name for name in dict.fromkeys(named) if name not in known):
            with suppress(ValueError):
                drafts.append(
                    PatternDraft.of([name], place) if is_pattern(name) else TableDraft(table_name(name), place)
                )
        return drafts


def _parse(file: RuleFile) -> _Parsed:
    text = b""
    try:
        text = read_bytes(file.path, file.shown)
        return _Parsed(text, parse_yaml(text, file.shown))
    except RuleError as error:
        return _Parsed(text, [], error.problems)


def _may_be_shared(file: RuleFile) -> bool:
    try:
        return bool(_MAY_BE_SHARED.search(read_bytes(file.path, file.shown)))
    except RuleError:
        return False


def read_document(document: Any, reader: FileReader) -> list[TableDraft]:
    """Read one YAML document as a contract, a table file or a list of entries, and return its drafts."""
    if is_contract(document):
        contract = read_contract(document, reader)
        return [apply(contract, dataset, dataset.name, {}) for dataset in contract.datasets] if contract else []
    if isinstance(document, Map):
        return read_table_file(document, reader)
    if isinstance(document, Seq):
        from dq_assets.rules.files.entries import read_entries  # it brings every GX translation with it

        return read_entries(document, reader)
    reader.refuse(1, 'this is not a rule file; start it with "table: NAME"')
    return []
