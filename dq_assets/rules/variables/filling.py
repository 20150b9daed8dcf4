"""Replaces each `${name}` in YAML that has been read. What is put in is never searched for further names."""

import re
from typing import Any

from dq_assets.model.errors import Problem, RuleError
from dq_assets.model.queries.filled import REFERENCE, filled
from dq_assets.model.values import Quoted
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import MAX_EXPANDED_CHARACTERS, Map, Seq, as_read
from dq_assets.rules.variables.environments import Variables

# What a list's item counts as, beside its text.
_ITEM_CHARACTERS = 40


def fill(node: Any, line: int, variables: Variables, reader: FileReader) -> Any:
    """Return a copy of the node with its references filled in. Raises RuleError if any cannot be."""
    own = FileReader(reader.file)
    result = _Filler(variables, own).node(node, line, ())
    if own.problems:
        raise RuleError(own.problems)
    return result


class _Filler:
    def __init__(self, variables: Variables, reader: FileReader) -> None:
        self._variables, self._reader, self._characters = variables, reader, 0

    def node(self, node: Any, line: int, keys: tuple[str, ...]) -> Any:
        if isinstance(node, Map):
            return self._mapping(node, keys)
        if isinstance(node, Seq):
            return self._sequence(node, keys)
        return self._text(node, line, keys) if isinstance(node, str) and "${" in node else node

    def _mapping(self, node: Map, keys: tuple[str, ...]) -> Map:
        mapping = Map(node.line)
        for written, value in node.items():
            line = node.lines[written]
            key = self.node(written, line, (*keys, ""))
            if not isinstance(key, str) or key in mapping:
                self._reader.refuse(line, f"{written} gives a list or a repeated key; give it one name of its own")
            else:
                mapping.put(str(key), self.node(value, line, (*keys, written.lower())), line)
        return mapping

    def _sequence(self, node: Seq, keys: tuple[str, ...]) -> Seq:
        items = Seq(node.line)
        for position, written in enumerate(node):
            item = self.node(written, node.lines[position], (*keys, ""))
            for one in item if isinstance(written, str) and isinstance(item, list) else [item]:
                items.lines[len(items)] = node.lines[position]
                items.append(one)
        return items

    def _text(self, written: str, line: int, keys: tuple[str, ...]) -> Any:
        variables, whole = self._variables, REFERENCE.fullmatch(written)
        if not (variables.arguments or variables.in_use or _must_be_reference(written, keys)):
            return written
        names = [match["name"] for match in REFERENCE.finditer(written) if not match["escaped"]]
        if unknown := [name for name in names if name not in variables.arguments]:
            self._reader.refuse(line, variables.why_unknown(unknown[0]))
            return written
        arguments = {name: variables.arguments[name] for name in names}
        for name in names:
            self._count(arguments[name].value, line)
        if whole and names:
            # The quotes that YAML needs around it say nothing of the value, which keeps its own.
            value = arguments[names[0]].value
            values = value if isinstance(value, tuple) else [value]
            texts = [filled(one, written, arguments, quoted=isinstance(one, Quoted)) for one in values]
            return as_read(texts, line) if isinstance(value, tuple) else texts[0]

        def replacement(match: re.Match[str]) -> str:
            if match["escaped"]:
                return match[0][1:]
            value = arguments[match["name"]].value
            return ", ".join(value) if isinstance(value, tuple) else value

        return filled(REFERENCE.sub(replacement, written), written, arguments, quoted=isinstance(written, Quoted))

    def _count(self, value: str | tuple[str, ...], line: int) -> None:
        self._characters += (
            sum(len(one) + _ITEM_CHARACTERS for one in value) if isinstance(value, tuple) else len(value)
        )
        if self._characters > MAX_EXPANDED_CHARACTERS:
            message = f"more than {MAX_EXPANDED_CHARACTERS:,} characters once variables are filled in; split the file"
            raise RuleError([Problem(self._reader.place(line), message)])


def _must_be_reference(written: str, keys: tuple[str, ...]) -> bool:
    """Whether it cannot be meant as text. In a project with no variables, a rule may be looking for `${name}`."""
    if not keys or "examples" in keys or "kwargs" in keys or written.startswith("$$"):
        return False
    return keys[-1] in ("table", "dataset", "match") or bool(keys[-1] and REFERENCE.fullmatch(written))
