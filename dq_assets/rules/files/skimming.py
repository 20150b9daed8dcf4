"""Tells which table an ordinary table file is about, without parsing the file."""

import re
from typing import NamedTuple

from dq_assets.rules.files.finding import RuleFile
from dq_assets.rules.files.options import TableOptions

_MOST_BYTES = 1_000_000
# Any other key at the top, or a second document, could bring in another table.
_KEY = rf"(?:table|checks|dialect|drop|{'|'.join(TableOptions.model_fields)}):(?=\s)"
_REST = r"[^\r\n]*+\r?\n"
_ORDINARY = re.compile(rf"(?:(?:#[^\r\n]*)?\r?\n)*+{_KEY}{_REST}(?:(?:[ #]|{_KEY}|- |(?=\r?\n)){_REST})*+".encode())
# The word is captured only if it is the whole value, which an indented line would continue.
_STATED = re.compile(rb"""\n(table|domain):(?: +(["']?)(\w[\w-]*(?:\.[\w-]+)*)\2(?= *(?: #.*)?\r?\n(?![\r\n]* )))?""")
_OTHER_LINE_BREAKS = tuple(character.encode() for character in "\x85\u2028\u2029")
# If the file is broken, a line like this closes the table that it names.
_DATASET = re.compile(rb"dataset[ \t]*:")


class Skimmed(NamedTuple):
    table: str
    domain: str | None


def skim(file: RuleFile) -> Skimmed | None:
    """Return the one table that the file describes, and the domain that it states, or None unless both are certain.

    The file may still have mistakes.
    """
    try:
        with open(file.location, "rb", buffering=0) as stream:  # noqa: PTH123 - see RuleFile.location
            text = b"\n%s\n" % stream.read() if 0 < file.size <= _MOST_BYTES else b""
    except OSError:
        return None
    if not _ORDINARY.fullmatch(text) or _DATASET.search(text.lower()):
        return None
    if not text.isascii() and any(one in text for one in _OTHER_LINE_BREAKS):
        return None
    found = _STATED.findall(text)
    stated = {key: word.decode() for key, _, word in found if word}
    if len(stated) < len(found) or b"table" not in stated:
        return None
    return Skimmed(stated[b"table"], stated.get(b"domain"))
