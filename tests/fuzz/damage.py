"""Strategies that damage a valid document: in its structure, inside its text, and in its bytes."""

import json
import re

from hypothesis import strategies as st

from dq_assets.model.values import Quoted
from tests.fuzz.documents import DOCUMENTS

ODD = [
    *(None, [], {}, [None], [[]], [{}], {"": None}, Quoted(""), " ", "true", "off", "\0", "\n", "\u202e", "İß", "😀"),
    *("0", "-1", "-0", "0.5", "1e400", "1e-400", "1e999999999999999999999", "9" * 30, "9" * 5000, "0." + "0" * 500),
    *("nan", "sNaN", "inf", "-.inf", "²", "٣", "1_0", "0x10", "%", "1e400%", "9999999w", "0s", "0.0000001s", "P1Y"),
    *("0000-00-00", "0001-01-01", "9999-12-31T23:59:59-23:59", "24:00", "08:00+23:59", "mon-", "Europe", "DE-"),
    *(".", "..", "a.", ".a", "a.b.c.d.e", "/", "../x", "~x", "a#b", "x" * 300, "${UNSET}", "${", "{{ x }}", "{x}"),
    *("(", "[", "'", '"', "`", "\\", "*", ";", "--", "/*", "(?", "a{9999}", "$1", "?", ":a", "{table}", "{date}"),
    *("SELECT", "SELECT 1", "DROP TABLE t", "a AS b", "f()", "COUNT()", "a.*", "x -> 1", "INTERVAL", "a::", "1e"),
    *("decimal(99,99)", "decimal(0)", "decimal(a)", "varchar(-1)", "struct<", "array<int>", "timestamp(99)", "ref('')"),
]


def places(value, path=()):
    yield path, value
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, member in members:
        yield from places(member, (*path, step))


def spelled(value):
    """As YAML on one line, where only what was quoted, or must be, is."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"? {spelled(key)} : {spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    return value if type(value) is str and re.fullmatch(r"-?[\w.]+", value) else json.dumps(value, ensure_ascii=False)


def _changed(value, path, change):
    """`change` takes the key and the value at the path, and returns the pairs that stand there instead."""
    pairs = []
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if key != path[0]:
            pairs.append((key, member))
        else:
            pairs += [(key, _changed(member, path[1:], change))] if path[1:] else change(key, member)
    return {str(key): member for key, member in pairs} if isinstance(value, dict) else [member for _, member in pairs]


_PARTS = [part for documents in DOCUMENTS.values() for document in documents for part in places(document)]
_KEYS = sorted({path[-1] for path, _ in _PARTS if path and isinstance(path[-1], str)})
_WORDS = [word for word in ODD if isinstance(word, str)]


def _change(random):
    odd, word, key = random.choice(ODD), random.choice(_WORDS), random.choice(_KEYS)
    path, other = random.choice(_PARTS)

    def spliced(text):
        start = random.randint(0, len(text))
        return text[:start] + random.choice([word, "", str(other)]) + text[start + random.choice([0, 1, 4, 999]) :]

    return random.choice(
        [
            *[lambda name, value: [(name, odd)]] * 5,
            *[lambda name, value: [(name, spliced(value) if isinstance(value, str) else other)]] * 3,
            lambda name, value: [(name, other)],
            lambda name, value: [(name, [value])],
            lambda name, value: [(name, {key: value})],
            lambda name, value: [],
            lambda name, value: [(random.choice([key, word, str(name).upper()]), value)],
            lambda name, value: [(name, value), (str(name).upper(), value)],
            lambda name, value: [(name, value), (path[-1] if path else key, other)],
        ]
    )


@st.composite
def damaged(draw, documents):
    # One draw for all the choices: Hypothesis takes longer over each than a reader over the document.
    random = draw(st.randoms(use_true_random=True))
    document = random.choice(documents)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if paths := [path for path, _ in places(document) if path]:
            document = _changed(document, random.choice(paths), _change(random))
    return spelled(document).encode()


_YAML = [
    b"&a ",
    b"*a ",
    b"<<: ",
    b"!!str ",
    b"!x ",
    b"---\n",
    b"%YAML 9.9\n",
    b"? ",
    b"- ",
    b": ",
    b"|\n ",
    b"\t",
    b"\r",
]
_ENCODINGS = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xc3", b'"\\ud800"', b'"\\ud83d\\ude00"', b'"\\U00110000"', b"!%ff "]


@st.composite
def garbled(draw, documents):
    content = spelled(draw(st.sampled_from(documents))).encode()
    starts = st.integers(0, len(content)) | st.sampled_from([gap.end() for gap in re.finditer(rb"^|: ", content)])
    start, cut = draw(starts), draw(st.sampled_from([0, 1, 9, len(content)]))
    noise = draw(st.lists(st.sampled_from(_YAML + _ENCODINGS) | st.binary(max_size=20), max_size=4))
    return content[:start] + b"".join(noise) + content[start + cut :]
