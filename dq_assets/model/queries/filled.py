"""Text in which `${name}` was filled in, and how such a name enters SQL: as a node of the tree, and never as text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.values import Quoted

# With a second $ in front, it stands for itself. After a backslash, it is part of a regular expression.
REFERENCE = re.compile(r"(?<!\\)\$(?P<escaped>\$?)\{(?P<name>[A-Za-z_]\w*)\}")
_MARKER = re.compile(r"__dqv(\d+)__", re.IGNORECASE)
# A leading zero marks a code, such as 007, and not a number.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?")

# A variable is `any`: a name where SQL has a table, and elsewhere a value of the type that it is written in.
Role = Literal["any", "column", "table", "number", "text", "date"]


@dataclass(frozen=True)
class Argument:
    """What a variable or a template's parameter stands for: one value as typed, or a list of them."""

    value: str | tuple[str, ...]
    role: Role = "any"


class Filled(str):
    """Text with its references replaced, which still knows how it was written."""

    written: str
    arguments: Mapping[str, Argument]


class _QuotedFilled(Filled, Quoted):
    pass


def filled(text: str, written: str, arguments: Mapping[str, Argument], *, quoted: bool) -> Filled:
    result = (_QuotedFilled if quoted else Filled)(text)
    result.written, result.arguments = str(written), arguments
    return result


def bound_tree(text: Filled, parse: Callable[[str], exp.Expr]) -> exp.Expr:
    """Parse the SQL as it was written, and put a literal or a quoted name in place of each reference.

    Raises ValueError if a reference stands where its argument cannot.
    """
    names = list(text.arguments)

    def marker(match: re.Match[str]) -> str:
        return match[0][1:] if match["escaped"] else f"__dqv{names.index(match['name'])}__"

    if _MARKER.search(text.written):
        raise ValueError("names like __dqv0__ are reserved; rename it")
    root = exp.Paren(this=parse(REFERENCE.sub(marker, text.written)))
    binder = _Binder(names, text.arguments)
    for node in list(root.walk()):
        if isinstance(node, exp.Literal | exp.RawString) and _MARKER.search(node.name):
            node.set("this", binder.text(node.name))
        elif isinstance(node, exp.Identifier | exp.Var) and _MARKER.search(node.name):
            binder.bind(node)
        elif found := _MARKER.search(" ".join(one for one in node.args.values() if isinstance(one, str))):
            raise binder.misplaced(found)
    tree: exp.Expr = root.this
    return tree


@dataclass(frozen=True)
class _Binder:
    names: list[str]
    arguments: Mapping[str, Argument]

    def _argument(self, marker: re.Match[str]) -> Argument:
        return self.arguments[self.names[int(marker[1])]]

    def misplaced(self, marker: re.Match[str], why: str = "can only be a value or a name") -> ValueError:
        return ValueError(f"${{{self.names[int(marker[1])]}}} {why}, so it cannot stand there in the SQL; move it")

    def text(self, marked: str) -> str:
        """Return the content of a string or a name, with the arguments in it."""

        def one(marker: re.Match[str]) -> str:
            if isinstance(value := self._argument(marker).value, tuple):
                raise self.misplaced(marker, "is a list")
            return value

        return _MARKER.sub(one, marked)

    def bind(self, node: exp.Identifier | exp.Var) -> None:
        parent, whole = node.parent, _MARKER.fullmatch(node.name)
        if whole and isinstance(parent, exp.Column) and not parent.table and not node.args.get("quoted"):
            self._as_expression(parent, whole)
            return
        for marker in _MARKER.finditer(node.name):
            if isinstance(node, exp.Var):
                raise self.misplaced(marker)
            if whole and self._argument(marker).role not in ("any", "column", "table"):
                raise self.misplaced(marker, "is a value and no name")
        name = self.text(node.name)
        if isinstance(parent, exp.Table):
            node.set("this", name)
            _divide_name(parent)
        else:
            node.replace(_identifier(name))

    def _as_expression(self, column: exp.Column, marker: re.Match[str]) -> None:
        argument, parent = self._argument(marker), column.parent
        if argument.role == "table":
            raise self.misplaced(marker, "is a table")
        if not isinstance(argument.value, tuple):
            column.replace(_node(argument.value, argument.role))
        elif parent and column.arg_key == "expressions":
            nodes = [_node(value, argument.role) for value in argument.value]
            parent.set(
                "expressions", [new for one in parent.expressions for new in (nodes if one is column else [one])]
            )
        else:
            raise self.misplaced(marker, "is a list, as for IN (...)")


def _identifier(name: str) -> exp.Identifier:
    if not name or re.search(r"[{}\x00]", name):  # in braces it would be taken for a placeholder
        raise ValueError(f'"{name}" is not a name; correct the value')
    return sql.identifier(name)


def _divide_name(table: exp.Table) -> None:
    """Once all of a table's name is filled in, divide it at its dots."""
    name = ".".join(part.name for part in table.parts)
    if not _MARKER.search(name):
        named = sql.table(".".join(_identifier(part).name for part in name.split(".")))
        for part in ("this", "db", "catalog"):
            table.set(part, named.args.get(part))


def _node(value: str, role: Role) -> exp.Expr:
    if role == "column":
        return exp.Column(this=_identifier(value))
    if role == "date":
        return exp.cast(exp.Literal.string(value), exp.DataType.Type.DATE)
    is_bare = role == "any" and not isinstance(value, Quoted)
    if role == "number" or (is_bare and _NUMBER.fullmatch(value)):
        number = exp.Literal(this=value.lstrip("+-"), is_string=False)
        return exp.Paren(this=exp.Neg(this=number)) if value.startswith("-") else number
    if is_bare and value.lower() in ("true", "false"):
        return exp.Boolean(this=value.lower() == "true")
    return exp.Literal.string(str(value))


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))
