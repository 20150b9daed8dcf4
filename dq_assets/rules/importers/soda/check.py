"""One SodaCL check as it is written, with the dataset that it is about."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.queries.user_sql import name_of, parse_sql, references
from dq_assets.model.values import table_name
from dq_assets.rules.importers.soda.thresholds import Threshold, parse_threshold
from dq_assets.rules.importers.sql_templates import spelled

Rule = dict[str, Any]
SEVERITIES = {"fail": "block", "warn": "warn"}
VARIABLE = re.compile(r"\$\{ *(\w+) *\}")
_NOW = re.compile(r"(?:\b((?i:timestamp|date)) *)?'\$\{ *NOW *\}'")
_QUOTED = r'"[^"]+"|`[^`]+`|\[[^\]]+\]'
_ARGUMENT = re.compile(rf"(?:{_QUOTED}|[^,])+")


@dataclass(frozen=True)
class Dataset:
    # As the file names it. It is empty for checks that stand under no dataset.
    name: str
    # What `--table` gave.
    pattern: str | None
    variables: Mapping[str, str]
    where: Any = None
    # The missing and valid values that `configurations for` gives, by column.
    columns: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def filled(self, text: str) -> str:
        """Return the text with the values of the file's variables. Other variables stay."""
        return VARIABLE.sub(lambda match: self.variables.get(match[1], match[0]), text)

    def resolved(self, value: Any) -> Any:
        """Return the value with its variables filled in, or raise ValueError if one is only known during a scan."""
        if isinstance(value, list):
            return [self.resolved(item) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        if unknown := VARIABLE.search(text := self.filled(value)):
            raise ValueError(f'{unknown[0]} gets its value at scan time; give it one under "variables:" in this file')
        return type(value)(text)

    def table(self, written: str) -> str:
        """Return the table that a dataset's name stands for."""
        name = table_name(self.resolved(written))
        if self.pattern and "*" in self.pattern:
            return name if "." in name else self.pattern.replace("*", name)
        return self.pattern if self.pattern and name.lower() == table_name(self.name or name).lower() else name

    def sql(self, text: Any, *, query: bool = False) -> exp.Expr:
        """Parse SQL of the file, and give the datasets in it their tables' names."""
        if isinstance(text, str):
            text = _NOW.sub(lambda now: f"CURRENT_{(now[1] or 'timestamp').upper()}", self.filled(text))
        tree = parse_sql(self.resolved(text), query=query).tree
        for read in list(references(tree)):
            if (name := self.table(name_of(read))) != name_of(read):
                alias, renamed = read.alias or read.name, sql.table(name)
                for part in ("this", "db", "catalog"):
                    read.set(part, renamed.args.get(part))
                if not read.alias and alias != read.name:
                    read.set("alias", exp.TableAlias(this=sql.identifier(alias)))
        return tree


@dataclass
class SodaCheck:
    """A check's line and the keys below it. It records which were read, since one unread could change its meaning."""

    text: str
    settings: Mapping[str, Any]
    dataset: Dataset
    read: set[str] = field(default_factory=set)
    # The parts that are left out while the rest is translated, each with its reason.
    dropped: dict[str, str] = field(default_factory=dict)
    # How the rules differ from the check.
    advice: list[str] = field(default_factory=list)

    def get(self, key: str) -> Any:
        self.read.add(key)
        return self.settings.get(key)

    def where(self, *more: exp.Expr, own_filter: bool = True) -> Rule:
        """Return the `where` option for the dataset's filter, the check's own, and any more conditions."""
        texts = (self.dataset.where, self.get("filter") if own_filter else None)
        conditions = [*(self.dataset.sql(text) for text in texts if text is not None), *more]
        return {"where": spelled(sql.all_of(*conditions))} if conditions else {}

    def levels(self, inline: str, parse: Callable[[str], Threshold] = parse_threshold) -> dict[str, Threshold]:
        """Return the values that pass at each severity. The check's line says what passes, and an alert what fails."""
        alerts = {level: self.dataset.resolved(self.get(level)) for level in SEVERITIES if level in self.settings}
        if bool(inline) == bool(alerts):
            raise ValueError("it needs either a threshold in its line, or warn and fail below it")
        if inline:
            return {SEVERITIES["fail"]: parse(inline)}
        if not all(isinstance(alert, str) and alert.startswith("when") for alert in alerts.values()):
            raise ValueError('warn and fail each take one condition; write it like "when > 0"')
        return {SEVERITIES[level]: parse(alert.removeprefix("when")).opposite() for level, alert in alerts.items()}


def arguments(text: str | None) -> list[str]:
    return [found.strip() for found in _ARGUMENT.findall(text or "") if found.strip()]


def column_name(written: str) -> str:
    """Return a column's name without its quotes, or raise ValueError if it is no name."""
    if re.fullmatch(_QUOTED, written):
        return written[1:-1]
    if not re.fullmatch(r"[\w$]+(\.[\w$]+)*", written):
        raise ValueError(f'"{written}" is not the name of a column; quote it if it is one')
    return written


def column_sql(written: str) -> exp.Expr:
    """Return the column as SQL. Outside quotes, a dot leads to a field of a struct."""
    name = column_name(written)
    first, *fields = name.split(".") if name == written else [name]
    return exp.Dot.build([sql.column(first), *map(sql.identifier, fields)]) if fields else sql.column(first)
