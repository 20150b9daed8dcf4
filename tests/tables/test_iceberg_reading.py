"""Generated tables are read as PyIceberg reads them, or as a plain model says where PyIceberg cannot."""

import json
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import (
    DateType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestamptzType,
    UUIDType,
)
from pyroaring import BitMap

from dq_assets.engines import open_engine
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partition, Partitioning
from dq_assets.tables.base import Span
from dq_assets.tables.iceberg.version import IcebergVersion
from tests.support import iceberg_writer as writer
from tests.support import lake
from tests.support.iceberg_writer import commit, raw_file, with_id

DAYS = [date(2026, 1, 1) + timedelta(days=n) for n in range(3)]
ID = with_id("id", pa.int64(), 1)


@pytest.fixture(scope="module")
def engine():
    with open_engine() as opened:
        yield opened


@pytest.fixture
def create(tmp_path):
    catalog = InMemoryCatalog("lake", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("s")
    yield lambda schema, **options: catalog.create_table("s.t", schema, **options)
    catalog.engine.dispose()


def opened(table):
    table = table.catalog.load_table(table.name())
    return IcebergVersion("s.t", table, table.current_snapshot())


def read(engine, rows):
    """Whatever the statistics say must be true of the rows."""
    found = engine.run(rows.select()).to_pylist()
    if rows.statistics:
        assert rows.statistics.rows == len(found)
        for name in rows.schema.names:
            known, values = rows.statistics.column(name), [row[name] for row in found if row[name] is not None]
            assert known.nulls in (None, len(found) - len(values))
            assert known.min is None or (known.min, known.max) == (min(values), max(values))
    return found


def bag(rows):
    return Counter(map(repr, rows))


def by_identity(source_id):
    return PartitionSpec(PartitionField(source_id, 1000, IdentityTransform(), "part"))


def value_of(random, type_):
    if random.random() < 0.2:
        return None
    if pa.types.is_struct(type_):
        return {field.name: value_of(random, field.type) for field in type_}
    number = random.randint(-3, 3)
    if pa.types.is_date(type_):
        return random.choice(DAYS)
    return str(number) if pa.types.is_large_string(type_) else Decimal(number) if pa.types.is_decimal(type_) else number


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("either_store")
def test_a_generated_table_is_read_as_pyiceberg_reads_it(create, engine, seed):
    random = Random(seed)
    columns = {"n": pa.int32(), "day": pa.date32(), "tag": pa.string(), "price": pa.decimal128(5, 2)}
    table = create(pa.schema({**columns, "at": pa.struct({"x": pa.int32(), "y": pa.string()})}))
    with table.update_spec() as spec:
        spec.add_identity(random.choice(["day", "tag"]))
    with table.transaction() as change:
        change.set_properties(
            {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()} if seed % 2 else {}
        )

    def rows():
        schema = table.schema().as_arrow()
        return pa.Table.from_pylist([{f.name: value_of(random, f.type) for f in schema} for _ in range(4)], schema)

    def migrate():
        """A file with no partition column, and perhaps with no field ids."""
        source = table.schema().find_column_name(table.spec().fields[0].source_id)
        stored = rows().drop_columns(source)
        stored = (
            pa.Table.from_pylist(stored.to_pylist(), opened(table).schema).drop_columns(source) if seed % 2 else stored
        )
        commit(table, [raw_file(table, stored, [20454 if source == "day" else "north"])], Operation.APPEND)

    def delete_a_position():
        file = random.choice(list(table.scan().plan_files())).file
        commit(table, [writer.position_file(table, file, [random.randrange(file.record_count)])])

    def evolve():
        with table.update_schema() as schema:
            schema.update_column("n", LongType())
            name = random.choice(table.schema().find_type("at").fields).name
            schema.rename_column(("at", name), name + "2")
            schema.add_column((*random.choice([(), ("at",)]), "added"), LongType())

    steps = [lambda: commit(table, writer.data_files(table, rows())), migrate, delete_a_position, evolve]
    steps[0]()
    for step in random.sample(steps, 4):
        step()
        assert bag(read(engine, opened(table).rows())) == bag(table.scan().to_arrow().to_pylist())
    span = Span(Partitioning(column="day", grain="day"), [Partition.containing(DAYS[0], "day", UTC)])
    expected = [row for row in table.scan().to_arrow().to_pylist() if row["day"] == DAYS[0]]
    assert bag(read(engine, opened(table).rows(span))) == bag(expected)


@pytest.mark.parametrize("seed", range(6))
def test_equality_deletes_and_their_changes_follow_a_plain_model(create, engine, seed):
    random, model, serial = Random(seed), [], iter(range(1000))
    schema = pa.schema({"id": pa.int64(), "tag": pa.string(), "zone": pa.string(), "serial": pa.int64()})
    table = create(schema)
    if seed % 2:
        with table.update_spec() as spec:
            spec.add_identity("zone")
    choices = {"id": [1, 2, 3, 4, None], "tag": ["a", "b", None], "zone": ["n", "s"]}
    then, before = opened(table), []
    for _ in range(7):
        new = [{k: random.choice(v) for k, v in choices.items()} | {"serial": next(serial)} for _ in range(3)]
        if model and random.random() < 0.2:
            commit(table, writer.data_files(table, pa.Table.from_pylist(model, schema)), Operation.REPLACE)
        else:
            names = random.choice([["id"], ["id"], ["id", "tag"], ["tag"]])
            keys = {name: [random.choice(choices[name]) for _ in range(1 + (names != ["tag"]))] for name in names}
            zone = random.choice(["n", "s", None]) if seed % 2 else None
            ids = [value for value in keys.get("id", ()) if value is not None]
            bounds = (
                {
                    "null_value_counts": {1: len(keys["id"]) - len(ids)},
                    "lower_bounds": {1: to_bytes(LongType(), min(ids))},
                    "upper_bounds": {1: to_bytes(LongType(), max(ids))},
                }
                if ids
                else {}
            )
            deletes = writer.equality_file(table, keys, [zone] if zone else [], int(bool(zone)), **bounds)
            commit(table, [deletes, *writer.data_files(table, pa.Table.from_pylist(new, schema))])
            gone = set(zip(*keys.values(), strict=True))
            model = [r for r in model if tuple(r[k] for k in names) not in gone or zone not in (None, r["zone"])] + new
        if random.random() < 0.6:
            now = opened(table)
            assert bag(read(engine, now.rows())) == bag(model)
            changes = now.changes_since(then.checkpoint, None, engine)
            assert bag(read(engine, changes.new)) == bag(model) - bag(before)
            assert bag(before) - bag(model) <= bag(read(engine, changes.removed) if changes.removed else [])
            then, before = now, model


def test_an_upsert_of_new_keys_reads_no_older_file(create, engine):
    table = create(pa.schema([ID]))
    table.append(pa.table({"id": [1, 2]}))
    then, (old,) = opened(table), table.scan().plan_files()
    bounds = {1: to_bytes(LongType(), 7)}
    deletes = writer.equality_file(
        table, {"id": [7]}, null_value_counts={1: 0}, lower_bounds=bounds, upper_bounds=bounds
    )
    commit(table, [deletes, *writer.data_files(table, pa.table({"id": [7]}))])
    table.io.delete(old.file.file_path)
    changes = opened(table).changes_since(then.checkpoint, None, engine)
    assert (read(engine, changes.new), changes.removed) == ([{"id": 7}], None)


def test_deletes_apply_by_a_nested_key_that_was_since_dropped(create, engine):
    table = create(pa.schema({"id": pa.int64(), "at": pa.struct({"x": pa.int64(), "y": pa.int64()})}))
    table.append(pa.table({"id": [1, 2], "at": [{"x": 1, "y": 5}, {"x": 2, "y": 6}]}))
    keys = pa.table([[{"x": 1}]], schema=pa.schema([with_id("at", pa.struct([with_id("x", pa.int64(), 3)]), 2)]))
    commit(table, [raw_file(table, keys, content=DataFileContent.EQUALITY_DELETES, equality_ids=[3])])
    assert read(engine, opened(table).rows()) == [{"id": 2, "at": {"x": 2, "y": 6}}]
    table.update_schema().delete_column(("at", "x")).commit()
    assert read(engine, opened(table).rows()) == [{"id": 2, "at": {"y": 6}}]
    table.update_schema().delete_column("at").commit()
    assert read(engine, opened(table).rows()) == [{"id": 2}]


@pytest.mark.parametrize("kind", ["PARQUET", "ORC", "AVRO"])
@pytest.mark.usefixtures("either_store")
def test_partition_values_and_defaults_fill_missing_fields_at_any_depth(create, engine, kind):
    item = StructType(NestedField(8, "a", LongType()), NestedField(9, "b", LongType()))
    place = StructType(NestedField(5, "zone", StringType()), NestedField(6, "code", UUIDType()))
    fields = [("id", LongType()), ("at", place), ("items", ListType(7, item, False)), ("since", DateType())]
    table = create(Schema(*(NestedField(n, *one) for n, one in enumerate(fields, 1))), partition_spec=by_identity(5))
    items = with_id("old", pa.list_(with_id("element", pa.struct([with_id("z", pa.int32(), 8)]), 7)), 3)
    stored = [[1, 2], [[{"z": 3}], None]]
    if kind == "AVRO":  # its writer takes a struct as a sequence
        rows = pa.table(stored[:1], schema=pa.schema([ID]))
    else:
        rows = pa.table(stored, schema=pa.schema([ID, items]))
    commit(table, [raw_file(table, rows, ["north"], kind)])

    def add_defaults(metadata):
        _, at, items, since = metadata["schemas"][0]["fields"]
        since["initial-default"], at["type"]["fields"][1]["initial-default"] = "2026-01-01", str(UUID(int=1))
        items["type"]["element"]["fields"][1]["initial-default"] = 9

    writer.edit_metadata(table, add_defaults)
    filled = {"at": {"zone": "north", "code": str(UUID(int=1))}, "since": DAYS[0]}
    first = None if kind == "AVRO" else [{"a": 3, "b": 9}]
    assert read(engine, opened(table).rows()) == [{"id": 1, "items": first} | filled, {"id": 2, "items": None} | filled]


def test_a_file_is_not_skipped_by_the_bounds_of_a_column_that_its_partition_replaces(create, engine):
    schema = Schema(NestedField(1, "zone", StringType()))
    mapping = {"schema.name-mapping.default": schema.name_mapping.model_dump_json()}
    table = create(schema, partition_spec=by_identity(1), properties=mapping)
    rows, bounds = pa.table({"zone": ["old"]}), {"lower_bounds": {1: b"old"}, "upper_bounds": {1: b"old"}}
    commit(table, [raw_file(table, rows, [zone], **bounds) for zone in ("new", "old", "old", "old")])
    assert read(engine, opened(table).rows().near("zone", "new", "new")) == [{"zone": "new"}]


def test_a_name_mapping_reaches_into_maps_and_keeps_null_apart_from_empty(create, engine):
    value = StructType(NestedField(4, "x", LongType()))
    schema = Schema(NestedField(1, "m", MapType(2, StringType(), 3, value, False)))
    table = create(schema, properties={"schema.name-mapping.default": schema.name_mapping.model_dump_json()})
    type_ = pa.map_(pa.string(), pa.struct({"x": pa.int64(), "unmapped": pa.int64()}))
    commit(table, [raw_file(table, pa.table({"m": pa.array([None, [], [("k", {"x": 1})], [("k", None)]], type_)}))])
    table.update_schema().rename_column("m.value.x", "y").commit()
    assert [row["m"] for row in read(engine, opened(table).rows())] == [None, [], [("k", {"y": 1})], [("k", None)]]


@pytest.mark.parametrize("kind", ["PARQUET", "ORC"])
def test_a_file_with_no_field_ids_and_no_mapping_is_an_error(create, engine, kind):
    table = create(pa.schema([ID]))
    commit(table, [raw_file(table, pa.table({"id": [1]}), kind=kind)])
    with pytest.raises(DataError, match=r's\.t: the data file .* has no field id for "id"'):
        read(engine, opened(table).rows())


def as_format_3(table, type_):
    def change(metadata):
        metadata.update({"format-version": 3, "next-row-id": 9})
        (schema,) = metadata["schemas"]
        metadata["schemas"].append(schema | {"schema-id": 1, "fields": [schema["fields"][0] | {"type": type_}]})
        metadata["current-schema-id"] = 1

    writer.edit_metadata(table, change)


@pytest.mark.parametrize(("zone", "type_"), [(None, "timestamp_ns"), ("UTC", "timestamptz_ns")])
def test_nanoseconds_are_kept(create, engine, zone, type_):
    table = create(pa.schema({"at": pa.timestamp("us", zone)}))
    commit(table, [raw_file(table, pa.table([[1, 2]], schema=pa.schema([with_id("at", pa.timestamp("ns", zone), 1)])))])
    as_format_3(table, type_)
    assert engine.run(opened(table).rows().select(sql.column("at")).distinct()).num_rows == 2


def test_a_date_promoted_to_a_timestamp_is_read_and_pruned(create, engine):
    table = create(pa.schema({"at": pa.date32()}))
    table.append(pa.table({"at": DAYS}))
    as_format_3(table, "timestamp")
    span = Span(Partitioning(column="at", grain="day"), [Partition.containing(DAYS[1], "day", UTC)])
    assert len(read(engine, opened(table).rows())) == 3
    assert read(engine, opened(table).rows(span)) == [{"at": datetime(2026, 1, 2)}]


def test_names_that_differ_only_in_case_are_refused(create):
    with pytest.raises(DataError, match='"ref" and "REF", whose names differ only in case'):
        opened(create(pa.schema({"at": pa.struct({"ref": pa.int64(), "REF": pa.int64()})}))).rows()


def test_loads_need_no_summary(create):
    table = create(pa.schema([ID]))
    for ids in ([1, 2], [3]):
        commit(table, writer.data_files(table, pa.table({"id": ids})), Operation.APPEND)
    assert [(load.rows, load.replaces) for load in opened(table).loads()] == [(2, False), (1, False)]
    assert opened(table).newest_rows(1).statistics.rows == 1


def test_format_1_loses_no_rows_when_its_first_snapshot_has_expired(create, engine):
    table = create(pa.schema([ID]), properties={"format-version": "1"})
    then = opened(table)
    for value in (1, 2):
        table.append(pa.table({"id": [value]}))
    assert [load.replaces for load in opened(table).loads()] == [False, False]
    lake.expire_all_but_current(table)
    assert len(read(engine, opened(table).changes_since(then.checkpoint, None, engine).new)) == 2


def test_rows_from_a_branch_arrive_when_main_moves(create):
    table = create(pa.schema([ID]))
    table.append(pa.table({"id": [1]}))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    for value in (2, 3):
        table.append(pa.table({"id": [value]}), branch="audit")

    def backdate(metadata):
        for one in (*metadata["snapshots"], *metadata["snapshot-log"]):
            one["timestamp-ms"] -= 3 * 3_600_000

    writer.edit_metadata(table, backdate)
    table.manage_snapshots().set_current_snapshot(ref_name="audit").commit()
    assert [round((datetime.now(UTC) - at) / timedelta(hours=1)) for at in opened(table).commit_times()] == [3, 0, 0]


def listed(table, path, kind, rows, content=DataFileContent.DATA):
    facts = {"content": content, "file_format": kind, "record_count": rows, "file_size_in_bytes": path.stat().st_size}
    file = DataFile.from_args(file_path=str(path), partition=Record(), **facts)
    file.spec_id = table.spec().spec_id
    return file


def test_avro_values_keep_their_types(create, engine, tmp_path):
    types = {"at": pa.timestamp("us", "UTC"), "day": pa.date32(), "price": pa.decimal128(5, 2), "key": pa.uuid()}
    nested = {"items": pa.list_(pa.struct({"x": pa.int32()})), "tags": pa.map_(pa.string(), pa.float64())}
    table, path = create(pa.schema(types | nested)), tmp_path / "rows.avro"
    with AvroOutputFile(table.io.new_output(str(path)), table.schema(), "row") as output:
        full = Record(1, 20454, Decimal("1.49"), UUID(int=1), [Record(3)], {"k": 0.5})
        output.write_block([full, Record(*[None] * 6)])
    commit(table, [listed(table, path, FileFormat.AVRO, 2)])
    first = [datetime(1970, 1, 1, 0, 0, 0, 1, UTC), DAYS[0], Decimal("1.49"), str(UUID(int=1))]
    found = [list(row.values()) for row in read(engine, opened(table).rows())]
    assert found == [[*first, [{"x": 3}], [("k", 0.5)]], [None] * 6]


@pytest.mark.usefixtures("either_store")
def test_a_deletion_vector_is_applied(create, engine, tmp_path):
    table, path = create(pa.schema([ID])), tmp_path / "vector.puffin"
    commit(table, files := writer.data_files(table, pa.table({"id": [1, 2, 3]})))
    vector = bytes.fromhex("d1d33964") + (1).to_bytes(8, "little") + bytes(4) + BitMap([0, 2]).serialize()
    blob = len(vector).to_bytes(4, "big") + vector + bytes(4)
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    about |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": files[0].file_path}}
    footer = json.dumps({"blobs": [about]}).encode()
    path.write_bytes(b"PFA1" + blob + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1")
    commit(table, [listed(table, path, FileFormat.PUFFIN, 2, DataFileContent.POSITION_DELETES)])
    assert read(engine, opened(table).rows()) == table.scan().to_arrow().to_pylist() == [{"id": 2}]


def mapped(create, schema, **options):
    return create(schema, properties={"schema.name-mapping.default": schema.name_mapping.model_dump_json()}, **options)


@pytest.mark.usefixtures("either_store")
def test_statistics_of_a_column_that_the_partition_overrides_are_not_used(create, engine):
    table = mapped(create, Schema(NestedField(1, "n", LongType())), partition_spec=by_identity(1))
    bounds = {1: to_bytes(LongType(), 5)}
    commit(table, [raw_file(table, pa.table({"n": [5]}), [7], lower_bounds=bounds, upper_bounds=bounds)])
    assert read(engine, opened(table).rows()) == [{"n": 7}]


def test_each_day_of_a_migrated_table_takes_only_its_own_files(create):
    table = create(
        Schema(NestedField(1, "id", LongType()), NestedField(2, "day", DateType())), partition_spec=by_identity(2)
    )
    commit(table, [raw_file(table, pa.table([[n]], schema=pa.schema([ID])), [20454 + n]) for n in range(8)])
    version, days = opened(table), [Partition.containing(DAYS[0] + timedelta(days=n), "day", UTC) for n in range(8)]
    assert [len(version.tasks(Span(version.partitioning, [day]))) for day in days] == [1] * 8


@pytest.mark.usefixtures("either_store")
def test_a_stored_time_with_no_zone_is_utc_in_any_session(create):
    table = mapped(create, Schema(NestedField(1, "at", TimestamptzType())))
    commit(table, [raw_file(table, pa.table([[0]], schema=pa.schema([with_id("at", pa.timestamp("us"), 1)])))])
    with open_engine(zone=ZoneInfo("Asia/Tokyo")) as engine:
        assert read(engine, opened(table).rows()) == [{"at": datetime(1970, 1, 1, tzinfo=UTC)}]


@pytest.mark.parametrize(("in_table", "in_file"), [("UTC", None), (None, "UTC")])
@pytest.mark.parametrize("in_list", [False, True])
def test_a_timestamp_with_the_wrong_zone_flag_is_not_shifted(create, in_table, in_file, in_list):
    def rows(zone):
        type_ = pa.timestamp("us", zone)
        type_ = pa.list_(with_id("element", type_, 2)) if in_list else type_
        return pa.table([[[0] if in_list else 0]], schema=pa.schema([with_id("at", type_, 1)]))

    table = create(pyarrow_to_schema(rows(in_table).schema))
    commit(table, [raw_file(table, rows(in_table)), raw_file(table, rows(in_file))])
    with open_engine(zone=ZoneInfo("Asia/Tokyo")) as engine:
        assert read(engine, opened(table).rows()) == rows(in_table).to_pylist() * 2


def test_a_file_that_is_listed_as_avro_and_is_not_is_named(create, engine):
    table = create(pa.schema([ID]))
    file = raw_file(table, pa.table([[1]], schema=pa.schema([ID])), kind="AVRO")
    with table.io.new_output(file.file_path).create(overwrite=True) as output:
        output.write(b"PAR1" * 10)
    commit(table, [file])
    with pytest.raises(DataError, match=r"\.avro is not in the Avro format"):
        read(engine, opened(table).rows())


@pytest.mark.usefixtures("either_store")
def test_added_files_follow_the_name_mapping_through_a_rename(create, engine, tmp_path):
    files = [{"a": [1], "b": [2], "day": DAYS[:1]}, {"day": DAYS[1:2], "b": [4]}]
    table = create(pa.table(files[0]).schema)
    table.update_spec().add_identity("day").commit()
    for number, columns in enumerate(files):
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
        table.add_files([str(tmp_path / f"{number}.parquet")])
    table.update_schema().rename_column("a", "c").add_column("d", LongType()).commit()
    rows = IcebergVersion("s.t", table, table.current_snapshot()).rows()
    assert engine.run(rows.select().order_by("b")).to_pylist() == [
        {"c": 1, "b": 2, "day": DAYS[0], "d": None},
        {"c": None, "b": 4, "day": DAYS[1], "d": None},
    ]
