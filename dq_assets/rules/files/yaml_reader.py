"""Reads YAML with line numbers. Scalars stay text as typed, so `NO` and `010` are never reinterpreted."""

import codecs
import json
import re
from collections.abc import Container, Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml

from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.queries.filled import Filled
from dq_assets.model.values import Quoted

MAX_FILE_BYTES = 5_000_000
MAX_DEPTH = 50
MAX_VALUES = 500_000  # after aliases are expanded
MAX_EXPANDED_CHARACTERS = 20_000_000
# A read allocates all that it asks for, which for thousands of small files costs more than reading them.
_USUAL_BYTES = 65_536
_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAG = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)")
_ANY_STANDARD_TAG = re.compile(r"!|tag:yaml.org,2002:[a-z]+")
_USUAL_SLIPS = (
    (rb"^ *\t", "indent with spaces, not tabs"),
    (rb"\xc2\xa0", "replace the non-breaking space with a plain one"),
    (rb"^```", "remove the ``` lines around it"),
    (rb"""^[^\n{\[]*[{\[][^\n]*[^"'$]\$\{\w+\}""", 'inside {...} or [...], put a variable in quotes, like "${name}"'),
    (rb"", "check the indentation, and quote text that holds : # or {"),
)
_ESCAPED_PAIR = re.compile(rb"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})")


class Map(dict[str, Any]):
    """A mapping that knows the line of each key."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[str, int] = {}

    def put(self, key: str, value: Any, line: int) -> None:
        self[key], self.lines[key] = value, line

    def split(self, keys: Container[str]) -> tuple["Map", "Map"]:
        """Return a mapping with these keys, and one with all the others."""
        chosen, others = Map(self.line), Map(self.line)
        for key, value in self.items():
            (chosen if key in keys else others).put(key, value, self.lines[key])
        return chosen, others


class Seq(list[Any]):
    """A list that knows the line of each item."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[int, int] = {}


def as_read(value: Any, line: int) -> Any:
    """Return a value that was made in code as if it had been read from this line."""
    if isinstance(value, dict):
        mapping = Map(line)
        for key, item in value.items():
            mapping.put(key, as_read(item, line), line)
        return mapping
    if type(value) is list:  # a Seq keeps the lines that it was read from
        items = Seq(line)
        items.extend(as_read(item, line) for item in value)
        items.lines = dict.fromkeys(range(len(value)), line)
        return items
    return value


def line_of(document: Any, path: tuple[str | int, ...], default: int) -> int:
    """Return the line of the deepest part of `path` that exists in the document."""
    line = default
    for step in path:
        lines: dict[Any, int] = getattr(document, "lines", {})
        if step not in lines:
            break
        line, document = lines[step], document[step]
    return line


def content_key(value: Any) -> Hashable:
    """Return a key that is equal for values that were written alike, on whichever lines."""
    if isinstance(value, dict):
        return dict, *[(key, content_key(item)) for key, item in value.items()]
    if isinstance(value, list):
        return list, *map(content_key, value)
    if isinstance(value, Filled):  # in SQL, the same text can be a value or a part of the syntax
        texts = (one.value if isinstance(one.value, tuple) else [one.value] for one in value.arguments.values())
        roles = [one.role for one in value.arguments.values()]
        return type(value), str(value), value.written, *roles, *(content_key(list(one)) for one in texts)
    return value if type(value) is str else (type(value).__name__, repr(value))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, file: str, events: Iterator[Any], lenient: bool) -> None:
        self._file, self._lenient = file, lenient
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0
        self.problems: list[Problem] = []

    def documents(self) -> list[Any]:
        found = [self._node(event, 1) for event in self._events if isinstance(event, yaml.NodeEvent)]
        return [document for document in found if document is not None]

    def _refuse(self, event: Any, message: str) -> RuleError:
        return RuleError([Problem(Place(self._file, _line(event)), message)])

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise self._refuse(event, f"nested more than {MAX_DEPTH} levels deep; flatten it")
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_EXPANDED_CHARACTERS:,} characters"
            raise self._refuse(event, f"more than {limits} once aliases are expanded; split the file")

    def _node(self, event: Any, depth: int) -> Any:
        # Neither refusal quotes the name, which may be a password that lacks its quotes.
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(event, "this alias names no earlier anchor; quote text that starts with *")
            value, values, characters, height = self._anchors[event.anchor]
            self._count(event, values, characters, depth + height)
            return value
        if event.tag and not (_ANY_STANDARD_TAG if self._lenient else _PLAIN_TAG).fullmatch(event.tag):
            raise self._refuse(event, "this tag is not accepted; quote text that starts with !")
        if not event.anchor:
            return self._value(event, depth)
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        value = self._value(event, depth)
        size = (self._values - values, self._characters - characters, self._deepest - depth)
        self._anchors[event.anchor] = (value, *size)
        self._deepest = max(self._deepest, deepest)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            text = event.value
            self._count(event, 1, len(text), depth)
            quoted = event.style or (event.tag and event.tag.endswith("str"))
            return Quoted(text) if quoted else None if text in _NULLS else text
        self._count(event, 1, 0, depth)
        return (self._sequence if isinstance(event, yaml.SequenceStartEvent) else self._mapping)(event, depth)

    def _sequence(self, start: Any, depth: int) -> Seq:
        items = Seq(_line(start))
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> Map:
        mapping, merged = Map(_line(start)), []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refuse(event, "a key must be plain text; quote a value that starts with { or [")
            key, line = event.value, _line(event)
            value = self._node(next(self._events), depth + 1)
            if key == "<<":
                merged += value if isinstance(value, Seq) else [value]
            elif key in mapping and not self._lenient:
                message = (
                    f'"{key}" is repeated (first on line {mapping.lines[key]}); keep one, or start a new "- " item'
                )
                self.problems.append(Problem(Place(self._file, line), message))
            else:
                mapping.put(key, value, line)
        for inherited in merged:
            if not isinstance(inherited, Map):
                raise self._refuse(start, "<< takes a mapping, or a list of them")
            for key in [key for key in inherited if key not in mapping]:
                mapping.put(key, inherited[key], inherited.lines[key])
        return mapping


def parse_yaml(content: bytes, file: str, *, lenient: bool = False) -> list[Any]:
    """Return the documents in the YAML text, or raise RuleError.

    `lenient` accepts what dbt does: the last of repeated keys wins, and any standard tag or trailing tab is allowed.
    """
    if lenient and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.rstrip()
    builder = _Builder(file, iter(yaml.CBaseLoader(content).get_event, None), lenient)
    try:
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = mark.line + 1 if mark else 1
        near = b"\n".join(content.splitlines()[max(line - 2, 0) : line])
        fix = next(advice for sign, advice in _USUAL_SLIPS if re.search(sign, near, re.MULTILINE))
        raise RuleError([Problem(Place(file, line), f"not valid YAML: {error.problem}; {fix}")]) from None
    except yaml.reader.ReaderError as error:
        place = Place(file, content.count(b"\n", 0, error.position) + 1)
        raise RuleError([Problem(place, f"not UTF-8 text ({error.reason}); save the file as UTF-8")]) from None
    except UnicodeDecodeError:  # of a tag's %-escapes, which libyaml does not check in full
        raise RuleError([Problem(Place(file), "a tag is not accepted; quote text that starts with !")]) from None
    if builder.problems:
        raise RuleError(builder.problems)
    return documents


def read_bytes(path: Path, file: str, most: int | None = None) -> bytes:
    most = most or MAX_FILE_BYTES
    try:
        with path.open("rb") as stream:
            content = stream.read(_USUAL_BYTES)
            if len(content) == _USUAL_BYTES:
                content += stream.read(most)
    except OSError as error:
        raise RuleError([Problem(Place(file), f"cannot be read: {error.strerror}; check the path")]) from None
    if len(content) > most:
        raise RuleError([Problem(Place(file), f"larger than {most // 10**6} MB; split it")])
    return content


def read_yaml(path: Path, file: str, *, lenient: bool = False) -> list[Any]:
    content = read_bytes(path, file)
    if path.suffix.lower() == ".json":  # JSON escapes a character beyond U+FFFF as a pair, which YAML does not know
        content = _ESCAPED_PAIR.sub(
            lambda match: json.loads(b'"%s"' % match[1]).encode() if match[1] else match[0], content
        )
    return parse_yaml(content, file, lenient=lenient)
