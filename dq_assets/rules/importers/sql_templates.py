"""Builds the SQL of imported rules from templates, and writes it as a person would type it."""

from typing import Any

import sqlglot
from sqlglot import exp

from dq_assets.model import sql


def fill(template: str, **parts: exp.Expr | list[exp.Expr] | str) -> exp.Expr:
    """Parse a SQL template. `$name` is a tree or a list of them, `own` the rule's table, and `other` the given one."""
    root = exp.Paren(this=sqlglot.parse_one(template, "duckdb"))
    for table in list(root.find_all(exp.Table)):
        if table.name in ("own", "other"):
            named = sql.table(str(parts["other"])) if table.name == "other" else exp.Table(this=exp.Var(this="{table}"))
            named.set("alias", table.args.get("alias"))
            table.replace(named)
    for hole in list(root.find_all(exp.Placeholder)):
        part: Any = parts[hole.name]
        if isinstance(part, list):
            hole.replace([item.copy() for item in part])
        else:
            hole.replace(sql.grouped(part) if isinstance(hole.parent, exp.Binary | exp.Unary | exp.In) else part.copy())
    tree: exp.Expr = root.this
    return tree


def spelled(tree: exp.Expr) -> str:
    shown = tree.copy()
    for name in shown.find_all(exp.Identifier):
        name.set("quoted", name.quoted and not _is_plain(name.name))
    return shown.sql("duckdb", copy=False)


def _is_plain(name: str) -> bool:
    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    reserved = (
        name.upper() in dialect.tokenizer_class.KEYWORDS or name.lower() in dialect.generator_class.RESERVED_KEYWORDS
    )
    return name.isidentifier() and not reserved
