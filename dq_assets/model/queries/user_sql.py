"""Parses the SQL that users write, and refuses all but one read-only query or expression over tables."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import sqlglot
from pydantic import PlainValidator, ValidationInfo, WithJsonSchema
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from dq_assets.model import sql
from dq_assets.model.queries.filled import Filled, bound_tree
from dq_assets.model.queries.relation import Relation

MAX_SQL_CHARACTERS = 200_000
MAX_SQL_DEPTH = 200
RELATION_PLACEHOLDERS = ("table", "whole_table")
VALUE_PLACEHOLDERS = ("date", "start", "end")
BATCH_FUNCTION = "dq_batch"
_TOO_NESTED = "the SQL is nested too deeply; split it up"
_HARMLESS_NESTING = 3

_PLACEHOLDER = re.compile(
    r"""'\{(?P<quoted>date|start|end)\}'|'(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)|\{\s*(?P<bare>\w+)\s*\}""",
    re.DOTALL,
)
_OUTSIDE_FUNCTIONS = re.compile(
    r"read_?\w+|\w+_scan|parquet_\w+|duckdb_\w+|pragma_\w+|getenv|getvariable|current_setting|current_query|glob|"
    r"query|query_table|sniff_csv|json_execute_serialized_sql|nextval|setval|setseed|sleep_ms|write_log|which_secret|"
    r"java_method|reflect|try_reflect|pg_\w+|lo_\w+|dblink\w*|set_config|\w+_to_xml\w*|ts_stat|ts_rewrite|"
    r"system\$\w+|get_ddl|get_\w+_url|build_\w+_url|identifier|to_query"
)
_ROW_GENERATORS = (exp.GenerateSeries, exp.Unnest, exp.Explode)
_WRITES = (exp.DML, exp.DDL, exp.Into, exp.Command, exp.Lock, exp.Summarize, exp.Describe)

# sqlglot logs a warning for a statement that it cannot parse; the refusal says so better.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


@dataclass(frozen=True)
class UserSql:
    """A user's query or expression, both as it was written and as a tree."""

    text: str
    tree: exp.Expr

    def __str__(self) -> str:
        return " ".join(self.text.split())

    @cached_property
    def normalized(self) -> str:
        """The SQL in a form that does not depend on its spacing or letter case."""
        return self.tree.sql("duckdb", normalize=True, unsupported_level=ErrorLevel.RAISE)

    def tables(self) -> list[str]:
        """Return the names of the tables that the SQL reads, without placeholders."""
        return list(self._tables)

    @cached_property
    def _tables(self) -> tuple[str, ...]:
        names = (name_of(table) for table in references(self.tree))
        return tuple(dict.fromkeys(name for name in names if _placeholder(name) is None))

    @cached_property
    def has_date(self) -> bool:
        """Whether the SQL uses `{date}`, `{start}` or `{end}`."""
        return any(_placeholder(column.name) in VALUE_PLACEHOLDERS for column in self.tree.find_all(exp.Column))

    def column_names(self) -> list[str]:
        return [column.name for column in self.tree.find_all(exp.Column) if _placeholder(column.name) is None]

    def columns_needed(self) -> list[str]:
        """Return the names that are surely columns of the rule's table. A query or a lambda can make up its own."""
        if self.tree.find(exp.Query, exp.Lambda, exp.Comprehension):
            return []
        fields = {column.name for column in self.tree.find_all(exp.Column) if column.table}
        return [name for name in self.column_names() if name not in fields]

    def bind(self, relation: Callable[[exp.Table], Relation], value: Callable[[str], exp.Expr]) -> exp.Expr:
        """Return the tree with every table and placeholder replaced by what it stands for."""
        root = exp.Paren(this=self.tree.copy())
        for column in list(root.find_all(exp.Column)):
            if (name := _placeholder(column.name)) in VALUE_PLACEHOLDERS:
                column.replace(value(str(name)))
        shorten_qualifiers(root)
        for division in reversed(list(root.find_all(exp.Div))):
            # Trino and PostgreSQL divide whole numbers without a remainder, and others exactly. So does DuckDB's //.
            if division.args.get("typed"):
                division.replace(exp.IntDiv(this=division.left, expression=division.right, typed=True))
        for table in list(references(root)):
            source = relation(table).aliased(table.alias or table.parts[-1].name or "rows")
            for part in ("alias", "joins", "pivots", "sample", "laterals"):
                if table.args.get(part):
                    source.set(part, table.args[part])
            table.replace(source)
        tree: exp.Expr = root.this
        return tree


def shorten_qualifiers(tree: exp.Expr) -> None:
    """Turn each `schema.table.column` in the tree into `table.column`. A path into a struct stays as it is."""
    for column in [one for one in tree.find_all(exp.Column) if one.db]:
        qualifier = ".".join(part.name for part in column.parts[:-1]).lower()
        if any(name_of(table).lower().endswith(qualifier) for table in references(tree)):
            column.set("db", None)
            column.set("catalog", None)


def function_name(call: exp.Func) -> str:
    return (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower()


def _placeholder(name: str) -> str | None:
    return name[1:-1] if name[:1] == "{" and name[-1:] == "}" else None


def batch_origin(batch_id: str) -> exp.Expr:
    """Return the table function by which a query names a batch's rows."""
    return exp.Table(this=exp.Anonymous(this=BATCH_FUNCTION, expressions=[exp.Literal.string(batch_id)]))


def name_of(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def references(tree: exp.Expr) -> Iterator[exp.Table]:
    """Yield the table nodes that name a real table or a placeholder, and not a CTE or a row generator."""
    ctes = defaultdict(list)
    for cte in tree.root().find_all(exp.CTE):
        ctes[cte.alias.lower()].append(cte)
    for table in tree.find_all(exp.Table, bfs=False):
        if not isinstance(table.this, _ROW_GENERATORS) and not _is_cte(table, ctes[table.name.lower()]):
            yield table


def _is_cte(table: exp.Table, namesakes: list[exp.CTE]) -> bool:
    if table.db or not isinstance(table.this, exp.Identifier):
        return False
    inner: exp.Expr = table
    while namesakes and (outer := inner.parent) is not None:
        clause, visible = outer.args.get("with_"), 0
        if isinstance(outer, exp.With):
            recursive = outer.recursive and isinstance(inner.this, exp.Union)
            clause, visible = outer, (inner.index or 0) + bool(recursive)
        elif clause and clause is not inner:
            visible = len(clause.expressions)
        if any(cte.parent is clause and (cte.index or 0) < visible for cte in namesakes):
            return True
        inner = outer
    return False


def _mark_placeholder(match: re.Match[str]) -> str:
    name = (match["quoted"] or match["bare"] or "").lower()
    if not name:
        return match[0]
    if name not in RELATION_PLACEHOLDERS + VALUE_PLACEHOLDERS:
        raise ValueError(
            f"unknown placeholder {match[0]}; accepted: {{table}}, {{whole_table}}, {{date}}, {{start}}, {{end}}"
        )
    return f"__dq_{name}__"


def _parse(text: str, dialect: str) -> exp.Expr:
    # `DATE '{date}'` is a common way to write it, and the placeholder is typed already.
    typed = re.sub(r"(?i)\b(?:date|timestamptz|timestamp)\s+(?='\{(?:date|start|end)\}')", "", text)
    marked_text = _PLACEHOLDER.sub(_mark_placeholder, typed)
    try:
        # The parser tries some forms two ways, so each ARRAY[ARRAY[...]] or JOIN with no ON doubles its work.
        parsed = sqlglot.parse(marked_text, dialect, max_nodes=10_000 + 2 * len(text))
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise ValueError(_TOO_NESTED) from None
        if "Maximum number of AST nodes" in str(error):
            raise ValueError(f"{_TOO_NESTED}, and give each JOIN its ON") from None
        near = error.errors[0].get("highlight") if error.errors else None
        raise ValueError(f'the SQL cannot be read near "{near}"; check its syntax') from None
    except SqlglotError:
        raise ValueError("the SQL cannot be read; check its quotes and comments") from None
    except RecursionError:
        raise ValueError(_TOO_NESTED) from None
    except Exception:  # sqlglot takes the number and kind of some functions' arguments on trust
        raise ValueError("the SQL cannot be read; check the arguments of its functions") from None
    statements = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(statements) != 1:
        raise ValueError(f"expected one SQL statement, found {len(statements)}")
    tree = statements[0]
    for node in tree.walk():
        node.comments = None
        if isinstance(node, exp.Identifier) and (marked := re.fullmatch(r"__dq_(\w+)__", node.name)):
            node.set("this", f"{{{marked[1]}}}")
            node.set("quoted", True)
        if isinstance(node, exp.JSONPathSubscript) and node.this == -1:
            # Trees are compared by hash, and Python hashes -1 as -2, so two rules would share one measure.
            node.set("is_last", True)
    return tree


def _depth(tree: exp.Expr) -> int:
    level, depth = [tree], 0
    while level:
        level, depth = [child for node in level for child in node.iter_expressions()], depth + 1
    return depth


def _refuse_growth(tree: exp.Expr, most_characters: int) -> None:
    """Refuse nested calls whose translation would grow too large, since it may repeat an argument at each level."""
    nesting: dict[int, int] = {}
    for node in reversed(list(tree.walk())):
        is_call = isinstance(node, exp.Func) and not isinstance(node, exp.Connector)
        calls = nesting[id(node)] = is_call + max((nesting[id(child)] for child in node.iter_expressions()), default=0)
        if is_call and calls > _HARMLESS_NESTING and len(node.sql("duckdb")) > most_characters:
            raise ValueError(_TOO_NESTED)


def _refuse_all_but_reads(tree: exp.Expr, allowed_function: str | None) -> None:
    for node in tree.walk():
        if isinstance(node, _WRITES):
            raise ValueError("the SQL must only read; write one SELECT")
        if isinstance(node, exp.Placeholder | exp.Parameter):
            raise ValueError("the SQL has a parameter that nothing fills; use {date}, {start} or {end}")
        if isinstance(node, exp.Func):
            name = function_name(node)
            as_table = isinstance(node.parent, exp.Table | exp.Lateral) and node.arg_key == "this"
            outside = _OUTSIDE_FUNCTIONS.fullmatch(name) or (as_table and not isinstance(node, _ROW_GENERATORS))
            if outside and name != allowed_function:
                raise ValueError(f"{name}() reaches outside the tables; the SQL may read tables only")
    for table in references(tree):
        if any(re.search(r"[/\\*]|\.(csv|tsv|parquet|json|jsonl|gz|db)$", part.name) for part in table.parts):
            raise ValueError(f'"{name_of(table)}" is a file; the SQL may read tables only')


def parse_sql(text: object, *, query: bool, dialect: str = "duckdb", allowed_function: str | None = None) -> UserSql:
    """Parse one read-only query or expression, or raise ValueError with a message for the user."""
    if not isinstance(text, str) or not text.strip():
        raise ValueError("expected SQL as text; put it in quotes")
    if len(text) > MAX_SQL_CHARACTERS:
        raise ValueError(f"the SQL is longer than {MAX_SQL_CHARACTERS:,} characters; split it up")
    if isinstance(text, Filled):
        tree = bound_tree(text, lambda marked: _parse(marked, dialect))
    else:
        tree = _parse(text, dialect)
    if _depth(tree) > MAX_SQL_DEPTH:
        raise ValueError(f"the SQL is more than {MAX_SQL_DEPTH} levels deep; use IN for a long list, or split it up")
    _refuse_all_but_reads(tree, allowed_function)
    if query and not isinstance(tree, exp.Query):
        raise ValueError("the SQL must only read; write one SELECT")
    if not query and not isinstance(tree, exp.Condition | exp.Subquery | exp.Filter | exp.Window | exp.WithinGroup):
        raise ValueError("expected a SQL expression, such as amount >= 0, not a statement or an alias")
    for division in tree.find_all(exp.Div) if dialect == "postgres" else ():
        if any(map(_is_numeric_in_postgres, division.find_all(exp.Sum, exp.Extract))):
            division.set("typed", False)
    for call in tree.find_all(exp.Func) if dialect != "duckdb" else ():
        sql.as_native(call, dialect)
    written = UserSql(text.strip(), tree)
    try:
        _refuse_growth(tree, 5_000 + 10 * len(text))
        _ = written.normalized
        if isinstance(text, Filled):  # its own text lacks the quotes around what was filled in
            written = UserSql(re.sub(r'"(\{\w+\})"', r"\1", tree.sql("duckdb")), tree)
    except (SqlglotError, ValueError) as error:
        raise ValueError(f"the SQL cannot be translated: {error}") from None
    except RecursionError:
        raise ValueError(_TOO_NESTED) from None
    except Exception:  # as in _parse
        raise ValueError("the SQL cannot be translated; check the arguments of its functions") from None
    return written


def _is_numeric_in_postgres(value: exp.Expr) -> bool:
    """Whether PostgreSQL gives it the type NUMERIC. Summed columns are taken for BIGINT, as most in a lake are."""
    conditions = [branch.this for branch in value.find_all(exp.If)]
    summed = value.walk(prune=lambda node: any(node is condition for condition in conditions))
    return isinstance(value, exp.Extract) or any(isinstance(node, exp.Column) for node in summed)


def _field(*, query: bool) -> PlainValidator:
    def read(value: Any, info: ValidationInfo) -> UserSql:
        if isinstance(value, UserSql):
            return value
        return parse_sql(value, query=query, dialect=(info.context or {}).get("dialect", "duckdb"))

    return PlainValidator(read)


SqlQuery = Annotated[UserSql, _field(query=True), WithJsonSchema({"type": "string"})]
SqlExpression = Annotated[UserSql, _field(query=False), WithJsonSchema({"type": "string"})]


# The comparisons by which SQL selects one partition: `day = {date}`, or `at >= {start} AND at < {end}`.
_SELECTS = {(exp.EQ, "{date}"), (exp.EQ, "{start}"), (exp.GTE, "{start}"), (exp.LT, "{end}")}
_MIRRORED = {exp.EQ: exp.EQ, exp.LTE: exp.GTE, exp.GT: exp.LT}


def selecting_undated(written: UserSql, column: str | None) -> UserSql:
    """Rewrite SQL for undated rows: a test that selects a partition by `column`, or by any, becomes IS NULL."""

    def rewritten(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.EQ | exp.GTE | exp.LT | exp.LTE | exp.GT):
            return node
        sides = ((type(node), node.left, node.right), (_MIRRORED.get(type(node)), node.right, node.left))
        for operator, value, bound in sides:
            names = {one.name.lower() for one in value.find_all(exp.Column)}
            if (operator, bound.name) in _SELECTS and (column is None or column.lower() in names):
                return exp.Paren(this=sql.is_null(value))
        return node

    return UserSql(written.text, written.tree.transform(rewritten))
