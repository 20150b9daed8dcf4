import gzip
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from dq_assets.engines import open_engine
from dq_assets.model.columns.declared import DeclaredType
from dq_assets.model.errors import DataError
from dq_assets.tables.files.opening import open_data

CLEAN = "id,amount,day\n007,1234.5,2024-01-02\n008,,2024-01-25\n"
ROWS = {"id": ["007", "008"], "amount": [1234.5, None], "day": [date(2024, 1, 2), date(2024, 1, 25)]}


@pytest.fixture(scope="module")
def engine():
    with open_engine() as opened:
        yield opened


@pytest.fixture
def read(tmp_path, engine):
    def read_file(content, name="t.csv", **declared):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        types = {column: DeclaredType.parse(type_) for column, type_ in declared.items()}
        return engine.run(open_data("t", tmp_path / name, engine, types).select()).to_pydict()

    return read_file


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n", 1),
        "sep=;\nid;amount;day\n007;1.234,5;02.01.2024\n008;;25.01.2024\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Fees,,\n\n" + CLEAN + "\n,,\n",
        "Fees, January\n\n" + CLEAN + "  \n",
        'id,amount,day\n007,"1,234.5",1/2/2024\n008,N/A,1/25/2024\n',
        "id,amount,day\n007,1234.5,2 Jan 2024\n008,NULL,25 Jan 2024",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "009,1\n010,2,2024-01-01\n", "t.csv:4: the header has 3 cells and this row has 2"),
        (CLEAN + "009,1,2024-01-01,secret\n", "t.csv:4: the header has 3 cells and this row has 4"),
        (CLEAN + '009,"1,2024-01-01\n010,2,2024-01-01\n', "t.csv:4: a quote is not closed"),
        ("a,day\nx,01/02/2024\n", 't.csv:2: column "day" is ambiguous.*the day first'),
        ("a;n\nx;1.234\n", 't.csv:2: column "n" is ambiguous.*a decimal comma'),
        ('a,n\nx,"1,234"\n', 't.csv:2: column "n" is ambiguous'),
        ("", "t.csv is empty"),
        ("1,2\n3,4\n", "t.csv:1: this row holds values"),
        ("a,A\n1,2\n", "two columns named"),
        (CLEAN.encode("utf-16"), "save it again as UTF-8"),
        (("a,b\n" + "x,y\n" * 9000 + "é,y\n").encode("cp1252"), "save it again as UTF-8"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_for_certain_says_why(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_one_column_settles_how_the_others_are_spelled(read):
    rows = read("n;m;from;to\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert (rows["n"], rows["from"]) == ([1234], [date(2024, 2, 1)])


@pytest.mark.parametrize(
    ("type_", "good", "value", "bad", "shape"),
    [
        ("integer", "007", 7, "1.5", "#.#"),
        ("integer", "1e3", 1000, "1e-1", "#*-#"),
        ("tinyint", "2.0", 2, "300", "###"),
        ("decimal(18,2)", "1234567890123456.780", Decimal("1234567890123456.78"), "1.234", "#.###"),
        ("date", "2024-01-02 00:00:00", date(2024, 1, 2), "2024-01-02 10:00:00", "####-##-## ##:##:##"),
        ("timestamptz", "2024-01-02T01:00:00+01:00", datetime(2024, 1, 2, tzinfo=UTC), "soon", "****"),
        ("boolean", "yes", True, "maybe", "*****"),
    ],
)
def test_a_declared_type_takes_only_what_it_holds_exactly(read, type_, good, value, bad, shape):
    assert read(f"k,v\na,{good}\n", v=type_)["v"] == [value]
    with pytest.raises(DataError, match=f't.csv:5: column "v" holds a value like "{re.escape(shape)}"'):
        read(f'k,v\n"a\nb",{good}\n\nc,{bad}\n', v=type_)


def test_a_late_row_has_a_say_in_the_type(read, caplog):
    rows = read("a,b\n" + "1,1\n" * 30_000 + "1.5,x\n")
    assert (rows["a"][-1], rows["b"][-2:]) == (1.5, ["1", "x"])
    assert 't.csv:30002: a value like "*" makes column "b" text' in caplog.text


def test_what_is_left_out_is_told_and_markers_in_text_stay(read, caplog):
    assert read("Title\nland,n\nNA,NA\n,\nNO,1\n") == {"land": ["NA", "NO"], "n": [None, 1]}
    assert all(words in caplog.text for words in ("header is on line 2", "every cell is empty", "read as NULL"))


def test_odd_names_stay_text(read):
    assert read('"it\'s ""x""",,a.b\n1,2,3\n', "o'[1].csv") == {'it\'s "x"': [1], "column1": [2], "a.b": [3]}


def test_a_folder_is_one_table_whatever_each_file_looks_like(read, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1" / "a.csv").write_text("id,n\nx,1\n")
    (tmp_path / "day=1" / "b.csv.gz").write_bytes(gzip.compress(b"N;id\n2;y\n"))
    assert read(None, "day=1") == {"id": ["x", "y"], "n": [1, 2]}


def test_json_lines_keep_their_digits_and_their_strings(read):
    lines = '{"id":"12","n":1234567890123456.78,"g":{"z":1},"t":"-1 \\"2"}\n\n{"id":"13","n":1,"day":"2024-01-02"}\n'
    assert read(lines, "t.jsonl", n="decimal(18,2)") == {
        "id": ["12", "13"],
        "n": [Decimal("1234567890123456.78"), 1],
        "g": [{"z": 1}, None],
        "t": ['-1 "2', None],
        "day": [None, date(2024, 1, 2)],
    }
    with pytest.raises(DataError, match=r't\.jsonl:1: column "n"'):
        read(lines, "t.jsonl", n="integer")
    with pytest.raises(DataError, match=r"t\.jsonl:4: this line is not a JSON object"):
        read(lines + '{"id": \n', "t.jsonl")


def test_json_strings_keep_what_looks_like_a_number_or_a_quote(read):
    texts = ["", '"', "\\", '\\"1', "\x01", '\x01"\x01', "1.50", '":-2,"', "é 1e5"]
    lines = "".join(json.dumps({"t 1": text, "n": -at, "u": text}) + "\n" for at, text in enumerate(texts))
    assert read(lines, "t.jsonl") == {"t 1": texts, "n": [-at for at in range(len(texts))], "u": texts}
    with pytest.raises(DataError, match=r"t\.jsonl:1: this line is not a JSON object"):
        read('{"t": "a\x01"}\n', "t.jsonl")


def test_a_header_alone_has_its_declared_types(tmp_path, engine):
    (tmp_path / "t.csv").write_text("a,b\n")
    assert open_data("t", tmp_path / "t.csv", engine, {"a": pa.int32()}).schema.types == [pa.int32(), pa.null()]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["99999999999999.99", "1"], [Decimal("99999999999999.99"), 1]),
        (["9007199254740993", "1.5"], [2**53 + 1, Decimal("1.5")]),
        (["0.30000000000000004", "0.10000000000000001", "0.0", "1e22"], [0.1 + 0.2, 0.1, 0, 1e22]),
        (["1e-400", "1"], ["1e-400", "1"]),
    ],
)
def test_a_number_keeps_all_its_digits(read, texts, values):
    assert read("k,v\n" + "".join(f"a,{text}\n" for text in texts))["v"] == values
    assert read("".join(f'{{"v": {text}}}\n' for text in texts), "t.jsonl")["v"] == values


def test_nested_json_keeps_its_numbers(read):
    rows = read('{"v": [9007199254740993, -1], "w": {"a": 1}, "x": [0.30000000000000004]}\n{"w": 2}', "t.jsonl")
    assert rows == {"v": [[2**53 + 1, -1], None], "w": ['{"a":1}', "2"], "x": [[0.1 + 0.2], None]}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (lambda: '{"v": {"a": [9007199254740993, 1.5]}}', 'inside "v" has more digits'),
        (lambda: '{}\n{"v": ' + "[" * 32 + "]" * 32 + "}", r"t\.jsonl:2: this line is nested more than 32"),
        (lambda: '{"v": ' + "[" * 200_000 + "]" * 200_000 + "}", r"t\.jsonl:1: this line is nested more than 32"),
        (lambda: "".join(f'{{"m": {{"k{n}": 1}}}}\n' for n in range(2001)), "2,001 columns"),
        (lambda: '{"v": "' + "x" * 40_000_000 + '"}', r"t\.jsonl:1: this line is longer than 16 MB"),
    ],
)
def test_json_past_a_limit_is_refused(read, lines, message):
    with pytest.raises(DataError, match=message):
        read(lines(), "t.jsonl")


def test_json_at_the_limit_of_nesting_is_read(read):
    assert read('{"s": "' + '[\\"' * 40 + '", "v": ' + "[" * 31 + "1" + "]" * 31 + "}", "t.jsonl")["s"] == ['["' * 40]


def test_a_header_that_is_a_cell_short_is_no_title(read):
    with pytest.raises(DataError, match=r"t\.csv:2: the header has 1 cell and this row has 2"):
        read("id\n1,a\n2,b\n3,c\n")
    assert read("Sales\nregion,2025\nnorth,5\n") == {"region": ["north"], "2025": [5]}


def test_a_repeated_heading_is_numbered(read):
    assert read("Other,Other_1,Other\na,b,c\n") == {"Other": ["a"], "Other_1": ["b"], "Other_2": ["c"]}


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("name,weight\na,1\nb,2\nGrand Total:,3\n", "t.csv:4: this row looks like a total"),
        ("name,weight\n,kg\na,1\n", "t.csv:2: this row looks like units"),
        ("Shop,2025 sales,\n,units,value\na,1,2.5\n", "t.csv:2: this row looks like units or a second header"),
        ("name,weight\nTotal Recall,NA\nb,2\n", None),
    ],
)
def test_a_row_that_may_not_be_data_is_kept_and_named(read, caplog, content, note):
    assert len(next(iter(read(content).values()))) == content.count("\n") - 1
    assert note in caplog.text if note else "looks like" not in caplog.text


def test_a_nested_string_beside_numbers_gains_no_quotes(read):
    lines = '{"x": {"a": "007"}, "y": ["a", 1, true]}\n{"x": {"a": 7}, "y": [{"b": "c"}, null]}'
    assert read(lines, "t.jsonl") == {"x": [{"a": "007"}, {"a": "7"}], "y": [["a", "1", "true"], ['{"b":"c"}', None]]}
