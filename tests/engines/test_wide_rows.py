"""Rows pass through in pieces of a limited size in bytes, and cutting them up changes none."""

import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_assets.engines import batch_sizes, duckdb_inputs, open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.engines.row_groups import read_batches, row_groups
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.limits import Limits
from dq_assets.model.queries.relation import FILE_COLUMN, Frame, ParquetFiles, leaf
from dq_assets.tables.files import frames, json_files
from dq_assets.tables.iceberg.write import writing
from tests.support.lake import create

T, BATCH = "shop.documents", 100_000
SHAPES = {
    "text": pa.array,
    "binary": lambda texts: pa.array(texts).cast(pa.large_binary()),
    "views": lambda texts: pa.array(texts, pa.string_view()),
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "lists": lambda texts: pa.array([text and [text[:9], text[9:]] for text in texts]),
    "structs": lambda texts: pa.array([{"number": 1, "texts": [text]} for text in texts]),
    "maps": lambda texts: pa.array([[("key", text)] for text in texts], pa.map_(pa.string(), pa.string())),
}


@pytest.fixture
def small_batches(monkeypatch):
    """Batches are tiny, and so is the largest row group that DuckDB is given."""
    monkeypatch.setattr(batch_sizes, "BATCH_BYTES", BATCH)
    monkeypatch.setattr(writing, "BATCH_BYTES", BATCH)
    monkeypatch.setattr(duckdb_inputs, "_COPIES", 10**9)


def documents(shape, seed=1):
    """Return 200 rows of uneven width, whose wide values repeat."""
    draw = random.Random(seed)
    texts = [draw.choice([None, "short", "a" * 9_000, "b" * 30_000]) for _ in range(200)]
    return pa.table({"id": range(200), "document": SHAPES[shape](texts)})


def written_size(rows):
    return len(str(rows["document"].to_pylist()))


@pytest.mark.parametrize("shape", SHAPES)
def test_slices_hold_every_row_in_order_and_none_is_too_large(small_batches, shape):
    for seed in range(3):
        rows = documents(shape, seed).slice(seed)
        pieces = list(batch_sizes.joined(batch_sizes.sliced(rows.to_batches()), BATCH))
        assert [row for piece in pieces for row in piece.to_pylist()] == rows.to_pylist()
        assert max(map(written_size, pieces)) < 1.05 * BATCH and len(pieces) < 3 * written_size(rows) / BATCH


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["frame", "plain file", "file with dictionaries"])
def test_a_stream_gives_small_batches_of_the_same_rows(small_batches, tmp_path, shape, kind):
    rows, path = documents(shape), str(tmp_path / "rows.parquet")
    pq.write_table(rows, path, use_dictionary=kind != "plain file")
    source = Frame(sql.table("rows"), rows) if kind == "frame" else ParquetFiles(sql.table("rows"), [path])
    with open_engine(EngineChoice(), UTC) as engine:
        batches = list(engine.stream(sql.select(source=leaf(source))))
    assert [row for batch in batches for row in batch.to_pylist()] == rows.to_pylist()
    assert max(map(written_size, batches)) < 2 * BATCH
    with pa.OSFile(path) as file:
        assert [row for batch in read_batches(file) for row in batch.to_pylist()] == rows.to_pylist()


def test_a_divided_file_keeps_its_field_ids_and_its_name(small_batches, make_project):
    project, rows = make_project(f"table: {T}\n"), documents("structs")
    table = create(project, T, rows)
    with table.update_schema() as schema:
        schema.rename_column("document.texts", "pages")
    (path,) = (task.file.file_path.removeprefix("file://") for task in table.scan().plan_files())
    files = ParquetFiles(sql.table(T), [path], table.schema().as_arrow(), with_file_column=True)
    with open_engine(EngineChoice(), UTC) as engine:
        query = sql.select(source=leaf(files))
        whole, batches = engine.run(query), list(engine.stream(query))
    assert len(batches) > 10 and pa.Table.from_batches(batches) == whole
    assert set(whole[FILE_COLUMN].to_pylist()) == {path}


def test_a_long_stream_is_published_as_its_table_would_be(small_batches, make_project, monkeypatch):
    monkeypatch.setattr(frames, "STREAM_BYTES", BATCH)
    others = {
        "at": pa.array([datetime(2026, 5, 1, 12, tzinfo=UTC)] * 200, pa.timestamp("s", "Asia/Tokyo")),
        "price": pa.array([Decimal("1.50")] * 200),
        "large": pa.array([2**64 - 1] * 200, pa.uint64()),
        "key": pa.array([UUID(int=7).bytes] * 200, pa.uuid()),
        "vector": pa.array([[0.5, 1.5]] * 200, pa.list_(pa.float32(), 2)),
        "nothing": pa.nulls(200),
    }
    rows = pa.table({**{shape: documents(shape)["document"] for shape in SHAPES}, **others})
    assert all(map(frames._survives_parquet, rows.schema.types))
    project = make_project(f"table: {T}\n", "table: shop.whole\n")
    assert project.publish(T, rows.to_reader(7)).published and project.publish("shop.whole", rows).published
    assert project.sql(f"FROM {T}") == project.sql("FROM shop.whole")
    for task in project.catalog.load_table(T).scan().plan_files():
        assert max(group.rows for group in row_groups(task.file.file_path.removeprefix("file://")).values()) < 20
    with pytest.raises(DataError, match="duration"):
        project.publish(T, rows.append_column("span", pa.array([timedelta(1)] * 200)).to_reader(7))


def test_a_long_stream_keeps_the_nulls_that_its_types_deny(monkeypatch):
    monkeypatch.setattr(frames, "STREAM_BYTES", 0)
    required = pa.field("x", pa.int64(), nullable=False)
    columns = {
        "member": pa.array([{"x": 1}, {"x": None}, None], pa.struct([required])),
        "items": pa.array([[1, None], [], None], pa.list_(required)),
        "pairs": pa.array([[1, 2], None, [3, None]], pa.list_(required, 2)),
        "entries": pa.array([[("k", None)], [], None], pa.map_(pa.string(), required)),
        "code": pa.DictionaryArray.from_arrays([0, 1, None], ["a", None]),
    }
    rows = pa.table(columns).append_column(required, pa.array([1, None, 3]))
    with open_engine() as engine:
        assert engine.run(frames.open_stream(T, rows.to_reader(2), engine).select()).to_pylist() == rows.to_pylist()


def test_a_stream_that_breaks_off_publishes_nothing(make_project, monkeypatch):
    def batches():
        yield from documents("text").to_batches(50)
        raise ConnectionError("the source has gone")

    monkeypatch.setattr(frames, "STREAM_BYTES", BATCH)
    project = make_project(f"table: {T}\n")
    with pytest.raises(ConnectionError):
        project.publish(T, pa.RecordBatchReader.from_batches(documents("text").schema, batches()))
    assert not project.catalog.table_exists(T)


def test_a_row_group_beyond_the_limit_is_read_and_a_row_beyond_it_is_named(tmp_path):
    def total_length(texts):
        path = str(tmp_path / "rows.parquet")
        pq.write_table(
            pa.table({"text": texts}), path, compression="none", use_dictionary=False, write_statistics=False
        )
        total = sql.call("sum", sql.call("strlen", sql.column("text")))
        with open_engine(EngineChoice(limits=Limits(memory="100MB")), UTC) as engine:
            return engine.run(sql.select(total, source=leaf(ParquetFiles(sql.table("rows"), [path]))))[0][0].as_py()

    assert total_length(pa.repeat("x" * 50_000, 2_200)) == 110_000_000
    with pytest.raises(DataError, match="a single row takes 110 MB, and does not fit in 100 MB of memory; raise"):
        total_length(["x" * 110_000_000])


def test_one_record_of_each_shape_gives_the_structure_of_all():
    draw = random.Random(4)

    def value(depth):
        if depth and draw.random() < 0.7:
            members = [value(depth - 1) for _ in range(draw.randrange(3))]
            return members if depth == 2 else dict(zip(draw.sample("ab", 2), members, strict=False))
        return draw.choice(leaves)

    with open_engine(EngineChoice(), UTC) as engine:
        for _ in range(60):
            leaves = [None, *draw.sample([{}, {}, {"c": 1}, [], 1, -1, 2**64 - 1, 0.5, True, 'a":{}'], 2)]
            records = [json.dumps({draw.choice("xyz"): value(2)}) for _ in range(20)]
            lines = frames.open_frame("lines", pa.table({"json": pa.array(records, pa.json_())}))
            plain = engine.run(lines.select(sql.call("json_group_structure", sql.column("json"))))[0][0].as_py()
            assert json.dumps(json_files._structure("", lines.select(), engine)) == json.dumps(json.loads(plain))
