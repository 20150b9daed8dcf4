"""Reads the sections of a SodaCL file, and gathers the rules for each table."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from sqlglot import exp

from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.queries.user_sql import parse_sql
from dq_assets.model.values import table_name
from dq_assets.rules.files.yaml_reader import Map, Seq, as_read
from dq_assets.rules.importers.base import Imported, LeftOut
from dq_assets.rules.importers.soda.check import Dataset, Rule, SodaCheck, column_name
from dq_assets.rules.importers.soda.translation import rules_for

_SECTION = re.compile(
    r"(checks for|configurations for|filter|for each|reconciliation) .*"
    r"|(discover|sample) (datasets|tables)|profile columns|automated monitoring"
)
_FILTERED = r"(?P<dataset>[^\[]+)(?:\[(?P<filter>[^\]]*)\])?"
_COLUMN_KEY = re.compile(
    r"((?:(?:in)?valid|missing) (?:values|regex|format)|valid (?:m(?:in|ax) length|min|max|length)) for (.+)"
)
MAX_CHECKS = 20_000  # once `for each` is expanded


@dataclass
class Scan:
    """What the files of one import share."""

    # The bodies of their `configurations for` sections, by dataset.
    configurations: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    # The tables that each pattern leaves out. A pattern gets one rule file, and so one such list.
    excluded: dict[str, list[str]] = field(default_factory=dict)


def is_checks_file(document: Any) -> bool:
    if not isinstance(document, Map):
        return False
    has_only_checks = isinstance(document.get("checks"), Seq) and document.keys() <= {"checks", "variables"}
    return has_only_checks or any(_SECTION.fullmatch(_tidy(header)) for header in document)


def is_contract(document: Any) -> bool:
    return isinstance(document, Map) and "dataset" in document and bool(document.keys() & {"columns", "checks"})


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _parts(item: Any) -> tuple[str, Map]:
    """Return a check's line and the keys below it, or raise ValueError."""
    if isinstance(item, str):
        return item, Map()
    if isinstance(item, Map) and len(item) == 1:
        ((text, settings),) = item.items()
        if isinstance(settings, Map | None):
            return text, settings or Map()
    raise ValueError("a check is one line, with its keys indented further below it")


def _label(item: Any) -> str:
    text = next(iter(item), None) if isinstance(item, Map) else item
    return _tidy(text)[:200] if isinstance(text, str) else "a check"


class ChecksFile:
    """Translates one document. Variables and filters count only within it."""

    def __init__(self, document: Map, file: str, pattern: str | None, scan: Scan) -> None:
        self._document, self._file = document, file
        given = document.get("variables")
        variables = (
            {key: value for key, value in given.items() if isinstance(value, str)} if isinstance(given, Map) else {}
        )
        self._no_dataset = Dataset("", pattern, variables)
        self._filters: dict[tuple[str, str], Any] = {}
        self._scan, self._configurations = scan, dict(self.configurations())
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        self._left_out: list[LeftOut] = []
        self._advice: list[str] = []
        self._datasets: set[str] = set()
        self._checks = 0

    def configurations(self) -> Iterator[tuple[str, Any]]:
        """Yield each dataset that the document configures, with the body of that section."""
        for written, body in self._document.items():
            if (header := _tidy(self._no_dataset.filled(written))).startswith("configurations for "):
                yield _key(header.removeprefix("configurations for ")), body

    def _configured(self, dataset: str) -> dict[str, Any]:
        """Return a dataset's configuration from all files, or raise ValueError. This file's own keys win."""
        own, found = self._configurations.get(dataset) or {}, dict[str, Any]()
        for body in (own, *filter(None, self._scan.configurations.get(dataset, ()))):
            if not isinstance(body, dict):
                raise ValueError('its configurations must be keys like "valid values for COLUMN"')
            for key, value in body.items():
                if found.setdefault(key, value) != value and key not in own:
                    raise ValueError(f'other files differ in its "{key}"; import only the files of one scan together')
        return found

    def convert(self) -> Imported:
        sections = [
            (_tidy(self._no_dataset.filled(header)), body, self._document.lines[header])
            for header, body in self._document.items()
        ]
        for header, body, line in [section for section in sections if not self._remember(*section[:2])]:
            with self._listing(line, header):
                self._section(header, body, line)
        if (name := self._no_dataset.pattern) and "*" not in name and len(self._datasets) > 1:
            message = "--table would give several datasets one name; give a pattern, like 'sales.*'"
            raise RuleError([Problem(Place(self._file), message)])
        tables = [
            {
                "table": table,
                **({"exclude": self._scan.excluded[table.lower()]} if "*" in table else {}),
                "checks": rules,
            }
            for table, rules in self._rules.items()
        ]
        return Imported(tables, list(dict.fromkeys(self._left_out)), " ".join(sorted(set(self._advice))) or None)

    @contextmanager
    def _listing(self, line: int, what: str) -> Iterator[None]:
        """List `what` as left out if the block raises ValueError."""
        try:
            yield
        except ValueError as error:
            self._leave_out(line, what, str(error))

    def _leave_out(self, line: int, what: str, why: str) -> None:
        self._left_out.append(LeftOut(Place(self._file, line), what, why))

    def _remember(self, header: str, body: Any) -> bool:
        """Keep a section that checks draw on, and return whether it is one."""
        if (match := re.fullmatch(f"filter {_FILTERED}", header)) and match["filter"] and isinstance(body, Map):
            self._filters[_key(match["dataset"]), match["filter"].strip()] = body.get("where")
            return True
        return header == "variables" or header.startswith("configurations for ")

    def _section(self, header: str, body: Any, line: int) -> None:
        if header == "checks":
            self._add_all(body, self._no_dataset)
        elif match := re.fullmatch(f"checks for {_FILTERED}", header):
            self._add_all(body, self._dataset(match["dataset"], match["filter"]))
        elif match := re.fullmatch(r"for each (dataset|table) (\w+)", header):
            self._for_each(body, match[2])
        else:
            raise ValueError("this section has no counterpart")

    def _dataset(self, written: str, filter_: str | None = None) -> Dataset:
        name, where = table_name(self._no_dataset.resolved(written)), None
        if "*" in name or "%" in name:
            raise ValueError('a wildcard stands only under "for each dataset"; name each dataset')
        if filter_ is not None and (where := self._filters.get((_key(written), filter_.strip()))) is None:
            raise ValueError(f'this file has no "filter {name} [{filter_}]" with a where; copy it here')
        columns: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in self._configured(_key(written)).items():
            if not (match := _COLUMN_KEY.fullmatch(_tidy(key))):
                raise ValueError(f'its configuration "{key}" has no counterpart, and could change what checks mean')
            columns[column_name(match[2]).lower()][match[1]] = value
        self._datasets.add(name.lower())
        return replace(self._no_dataset, name=name, where=where, columns=columns)

    def _for_each(self, body: Any, variable: str) -> None:
        listed = body.get("datasets", body.get("tables")) if isinstance(body, Map) else None
        if not isinstance(listed, Seq) or not all(isinstance(item, str) for item in listed):
            raise ValueError('it needs a list of names under "datasets"')
        names = [_tidy(self._no_dataset.resolved(item)) for item in listed]
        excluded = [
            _key(name.removeprefix("exclude ")).replace("%", "*") for name in names if name.startswith("exclude ")
        ]
        for at, written in enumerate(names):
            name = written.removeprefix("include ")
            if written.startswith("exclude ") or any(fnmatchcase(_key(name), pattern) for pattern in excluded):
                continue
            with self._listing(listed.lines[at], f"the checks for {name}"):
                if "%" in name or "*" in name:
                    self._add_all(body.get("checks"), self._matching(name.replace("%", "*"), excluded))
                    continue
                dataset = self._dataset(name)
                self._add_all(body.get("checks"), replace(dataset, variables={**dataset.variables, variable: name}))

    def _matching(self, wildcard: str, excluded: list[str]) -> Dataset:
        """Return the datasets that a wildcard matches as one, whose table is a pattern, or raise ValueError."""
        dataset = replace(self._no_dataset, name=table_name(wildcard))
        if dataset.pattern and "*" not in dataset.pattern:
            raise ValueError("--table gives one name; give a pattern, like 'sales.*'")
        for name in self._scan.configurations:
            if fnmatchcase(name, _key(wildcard)) and not any(fnmatchcase(name, one) for one in excluded):
                raise ValueError(f"{name} has its own configurations; exclude it, and list it in a section of its own")
        tables = sorted(map(dataset.table, excluded))
        if self._scan.excluded.setdefault(dataset.table(dataset.name).lower(), tables) != tables:
            raise ValueError("another section has this wildcard with other exclusions; name each dataset")
        return dataset

    def _add_all(self, checks: Any, dataset: Dataset, groups: exp.Expr | None = None) -> None:
        if not isinstance(checks, Seq):
            raise ValueError('expected a list of checks, each on a line that starts with "- "')
        self._checks += len(checks)
        if self._checks > MAX_CHECKS:
            raise RuleError(
                [Problem(Place(self._file, checks.line), f"more than {MAX_CHECKS:,} checks; split the file")]
            )
        for at, item in enumerate(checks):
            what, line = _label(item) + (f" on {dataset.name}" if dataset.name else ""), checks.lines[at]
            with self._listing(line, what):
                text, settings = _parts(item)
                check = SodaCheck(text, settings, dataset)
                if _tidy(text) == "group by" and groups is None:
                    self._add_groups(check)
                else:
                    self._add(check, rules_for(check, groups), line)
                for part, why in check.dropped.items():
                    self._leave_out(settings.lines.get(part, line), f'"{part}" of {what}', why)

    def _add_groups(self, check: SodaCheck) -> None:
        groups = check.dataset.sql(check.get("query"), query=True)
        others = [key for key in check.settings if key not in ("query", "fields", "checks")]
        check.dropped = dict.fromkeys(others, "it has no counterpart; each group that the query returns is judged")
        self._add_all(check.get("checks"), check.dataset, groups)

    def _add(self, check: SodaCheck, rules: list[Rule], line: int) -> None:
        for rule in rules:
            table = check.dataset.table(check.dataset.name) if check.dataset.name else _first_table(rule)
            self._rules[table].append(as_read(rule, line))
        self._advice += check.advice


def _key(dataset: str) -> str:
    return re.sub(r'["`]', "", dataset).strip().lower()


def _first_table(rule: Rule) -> str:
    """Return the table for a check that stands under no dataset: the first that its query reads."""
    tables = parse_sql(rule["sql"], query=True).tables() if "sql" in rule and "scope" not in rule else []
    if not tables:
        raise ValueError('it names no dataset; put it under "checks for TABLE"')
    return tables[0]
