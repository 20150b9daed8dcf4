"""One dbt test as it is written, and what it becomes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.queries.user_sql import parse_sql
from dq_assets.model.values import as_list
from dq_assets.rules.importers.sql_templates import fill, spelled

_CALL = re.compile(r"""(?:\{\{)?\s*(ref|source)\s*\(((?:\s*(?:'[^']*'|"[^"]*")\s*+,?){1,2})\s*\)\s*(?:\}\})?""")
BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def resolved(value: Any) -> Any:
    """Return the value, or raise ValueError if Jinja is left in it, which only dbt could fill in."""
    if isinstance(value, list):
        return [resolved(item) for item in value]
    if isinstance(value, str) and (jinja := re.search(r"\{[{%].{0,80}?[}%]\}|\{[{%].{0,80}", value, re.DOTALL)):
        advice = "write the value out, or for a config import target/manifest.json"
        raise ValueError(f"only dbt can fill in {' '.join(jinja[0].split())}; {advice}")
    return value


def is_true(value: Any) -> bool:
    word = str(resolved(value)).lower()
    if word not in BOOLEANS:
        raise ValueError(f'"{value}" is neither true nor false')
    return BOOLEANS[word]


def model_name(name: str, pattern: str | None) -> str:
    return pattern.replace("*", name) if pattern else name


def table_named(call: Any, pattern: str | None) -> str:
    """Return the table that a ref() or source() call names, or raise ValueError."""
    match = _CALL.fullmatch(str(call).strip())
    if match is None:
        raise ValueError(f'"{call}" is not a plain ref() or source()')
    names = re.findall(r"""['"]([^'"]*)['"]""", match[2])
    return model_name(names[-1], pattern) if match[1] == "ref" else ".".join(names)


@dataclass(frozen=True)
class TranslatedTest:
    checks: list[dict[str, Any]]
    # The rows that dbt counts, which `warn_if` and `error_if` are about.
    failures: exp.Expr | None = None
    # For a test that dbt judges by another number than that of its rows, the query for that number.
    count: exp.Expr | None = None
    # Whether dbt's count is 1 when the checks fail, and 0 otherwise.
    fails_once: bool = False


def no_rows(failures: exp.Expr) -> TranslatedTest:
    return TranslatedTest([{"sql": spelled(failures)}], failures)


def each_row(condition: exp.Expr, check: dict[str, Any] | None = None) -> TranslatedTest:
    failures = fill("SELECT * FROM own WHERE NOT $condition", condition=condition)
    return TranslatedTest([check or {"expression": spelled(condition)}], failures)


@dataclass
class DbtTest:
    """A dbt test's arguments. It records which were read, since a test with an unread one must be left out."""

    arguments: Mapping[str, Any]
    pattern: str | None
    # Columns that another test already keeps from being NULL.
    required: frozenset[str] = frozenset()
    # Models that dbt does not build.
    disabled: frozenset[str] = frozenset()
    read: set[str] = field(default_factory=set)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        value = resolved(self.arguments.get(name))
        return default if value is None else value

    def need(self, name: str) -> Any:
        if (value := self.get(name)) in (None, []) or isinstance(value, dict):
            raise ValueError(f"it gives no usable {name}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return is_true(self.get(name, default))

    def expression(self, name: str) -> exp.Expr:
        return parse_sql(self.need(name), query=False).tree

    def names(self, name: str) -> list[str]:
        names = [str(item) for item in as_list(self.need(name))]
        if computed := next(filter(_is_expression, names), None):
            raise ValueError(f'"{computed}" is an expression where a column is needed; write it as a sql check')
        return [_unquoted(name) for name in names]

    def groups(self) -> list[exp.Expr]:
        given = as_list(self.get("group_by_columns") or self.get("group_by") or [])
        return [parse_sql(item, query=False).tree for item in given]

    def table(self, name: str) -> str:
        self.read.add(name)
        if self.arguments.get(name) is None:
            raise ValueError(f"it gives no {name}")
        if (model := table_named(self.arguments[name], None)) in self.disabled:
            raise ValueError(f"it refers to {model}, which is disabled")
        return table_named(self.arguments[name], self.pattern)

    @property
    def is_computed(self) -> bool:
        return _is_expression(str(self.get("column_name", "")))

    @property
    def column(self) -> str:
        return _unquoted(str(self.need("column_name")))

    @property
    def value(self) -> exp.Expr:
        return self.expression("column_name") if self.is_computed else sql.column(self.column)


def _is_expression(name: str) -> bool:
    """Return whether a column name is really an expression, which works in dbt because it is pasted into SQL."""
    return name == _unquoted(name) and bool(re.search(r"\(|\|\||::", name))


def _unquoted(name: str) -> str:
    return name.strip('"`')


Translator = Callable[[DbtTest], TranslatedTest]
