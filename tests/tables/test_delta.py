import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st

import dq_assets
from dq_assets import DataError
from dq_assets.engines import open_engine
from dq_assets.model.errors import DqError
from dq_assets.model.partition import Partition, Partitioning
from dq_assets.model.queries.relation import ColumnStatistics
from dq_assets.tables.base import Span
from dq_assets.tables.registry import SourceRequest, open_source
from tests.support.delta import clean_log, commit, delete_by_vector, logged, vacuum
from tests.support.frames import DAY1, DAY2, payments, values

T = "finance.payments"
RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"


@pytest.fixture
def path(tmp_path, dq):
    (tmp_path / "dq.yaml").write_text("sources: {lake: {type: delta, path: ./tables}}")
    (tmp_path / "tables").mkdir()
    assert dq("init")[0] == 0
    return tmp_path / "tables/finance/payments"


@pytest.fixture
def project(path, make_project):
    write_deltalake(path, payments(DAY1, [1, 2]), partition_by="day")
    project = make_project(RULES)
    project.watch()
    return project


def append(path, rows):
    write_deltalake(path, rows, mode="append")


def judged(project):
    return [(one.failing_rows, one.checked_rows) for report in project.watch() for one in report if one.id == "amount"]


def opened(path):
    return open_source("delta", SourceRequest("lake", path.parent, path.parent, {"path": "."})).open(path.name)


def read(rows, zone=UTC):
    with open_engine("duckdb", zone) as engine:
        return engine.run(rows.select()).cast(rows.schema).sort_by("id")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_discovery_finds_nested_folders_and_reads_properties(path, tmp_path, dq):
    write_deltalake(path, payments(DAY1, [1]), partition_by="day")
    (metadata,) = logged(path, "metaData")
    commit(path, {"metaData": {**metadata, "configuration": {"dq.owner": "money", "dq.tier": "1"}}})
    for folder in ("Sales.db/Orders", "main/plain", "_tmp/scratch"):
        write_deltalake(tmp_path / "tables" / folder, payments(DAY1, [1]))
    project = dq_assets.Project(tmp_path)
    assert project.discover().added == ["Sales.Orders", T, "main.plain"]
    assert values(project.sql("SELECT id FROM sales.orders")) == [1]
    spec = next(s for s in dq_assets.build_definitions(tmp_path).resolve_all_asset_specs() if "payments" in s.key.path)
    assert (*spec.owners, spec.tags["tier"], bool(spec.partitions_def)) == ("team:money", "1", True)
    assert dq("watch")[0] == 0


def test_only_changed_rows_are_judged(project, path):
    append(path, payments([DAY1, DAY2], [3, 4]))
    DeltaTable(path).optimize.compact()
    assert (judged(project), judged(project)) == ([(0, 2)], [])
    DeltaTable(path).update({"amount": "-1"}, predicate="id = 2")
    (report,) = project.watch()
    assert (report["amount"].checked_rows, values(project.sql(report["amount"].query))) == (1, [2])
    assert project.status(T) == "blocked"
    merge = DeltaTable(path).merge(payments(DAY1, [2, 5]), "s.id = t.id", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    assert (judged(project), project.status(T)) == ([(0, 2)], "healthy")
    assert [load.rows for load in opened(path).loads()] == [2, 2, 1, 2]


def test_optimize_and_vacuum_are_no_loads_and_bring_no_audit(project, path):
    append(path, payments(DAY1, [3]))
    project.watch()
    times = opened(path).commit_times()
    DeltaTable(path).optimize.compact()
    vacuum(path)
    assert (project.watch(), opened(path).commit_times(), len(times)) == ([], times, 2)


def test_an_overwrite_is_all_new(project, path):
    write_deltalake(path, payments(DAY1, [1, 2, 3]), mode="overwrite")
    assert (judged(project), opened(path).loads()[-1].replaces) == ([(0, 3)], True)


@pytest.mark.parametrize("loss", ["restore", "log", "vacuum", "compacted", "recreate"])
def test_lost_history_widens_the_scope(project, path, loss):
    append(path, payments(DAY1, [3], -1))
    if loss == "restore":
        DeltaTable(path).optimize.compact()
        DeltaTable(path).delete("id = 3")
        project.watch()
        DeltaTable(path).restore(2)
    elif loss == "log":
        append(path, payments(DAY1, [4]))
        clean_log(path)
    elif loss == "recreate":
        shutil.rmtree(path)
        write_deltalake(path, payments(DAY1, [1, 3], [1, -1]), partition_by="day")
    else:
        DeltaTable(path).delete("id = 1") if loss == "vacuum" else DeltaTable(path).optimize.compact()
        vacuum(path)
    (report,) = project.watch()
    assert (report["amount"].failing_rows, " judged" in report["amount"].message) == (1, True)
    DeltaTable(path).delete("id = 3")
    vacuum(path)
    project.watch()
    assert project.status(T) == "healthy"


@pytest.mark.parametrize("mapping", [None, "name"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.usefixtures("either_store")
def test_partition_values_and_mapped_columns_are_read_right(path, mapping, nested):
    at = datetime(2026, 5, 4, 1, 2, 3, 456789, UTC)
    rows = pa.table({"id": [1, 2, 3], "a b": ["x/y %20*", None, "null"], "at": [at] * 3, "n": [1, None, 3]})
    if nested:
        rows = rows.append_column("s", pa.array([{"l": [{"z": 1}, None]}, None, {"l": None}]))
        by_key = pa.map_(pa.string(), pa.struct({"z": pa.int64()}))
        rows = rows.append_column("m", pa.array([[("k", {"z": 1})], None, []], by_key))
    configuration = {"delta.columnMapping.mode": mapping} if mapping else None
    write_deltalake(path, rows[:0], partition_by=["a b", "at"], configuration=configuration)
    start = opened(path).checkpoint
    append(path, rows)
    assert read(opened(path).rows()).to_pylist() == rows.to_pylist()
    assert opened(path).rows().statistics.column("n") == ColumnStatistics(1, 1, 3)
    removes = [{"remove": {"path": add["path"], "dataChange": False}} for add in logged(path, "add", 1)]
    commit(path, *removes)  # so that their partition values must come from the commit that added them
    assert read(opened(path).changes_since(start, None, None).new).to_pylist() == rows.to_pylist()


def test_swapped_names_follow_the_mapping(path):
    write_deltalake(path, pa.table({"id": [1], "b": [2]}), configuration={"delta.columnMapping.mode": "name"})
    (metadata,) = logged(path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["name"], schema["fields"][1]["name"] = "b", "id"
    commit(path, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})
    rows = opened(path).rows()
    assert (read(rows).to_pylist(), rows.statistics.column("id").max) == ([{"b": 1, "id": 2}], 2)


@pytest.mark.usefixtures("either_store")
def test_added_columns_are_null_and_sparks_timestamps_are_instants(path):
    rows = pa.table({"id": [1], "at": [datetime(2026, 5, 4, 23, tzinfo=UTC)]})
    write_deltalake(path, rows)
    start = opened(path)
    write_deltalake(path, pa.table({"id": [2], "extra": ["x"]}), mode="append", schema_mode="merge")
    assert read(opened(path).read(start.files.values()))["extra"].to_pylist() == [None]
    pq.write_table(rows, next(iter(start.files.values())).location, use_deprecated_int96_timestamps=True)
    assert read(opened(path).rows(), ZoneInfo("Asia/Tokyo"))["at"].to_pylist() == [rows["at"][0].as_py(), None]


def test_deletion_vectors_hide_rows(path, make_project):
    rows = payments(DAY1, [1, 2, 3, 4], [1, -1, 1, 1], "a b%")
    write_deltalake(path, rows, partition_by="currency", configuration={"delta.enableDeletionVectors": "true"})
    project = make_project(RULES)
    assert (judged(project), project.status(T)) == ([(1, 4)], "blocked")
    add = delete_by_vector(path, logged(path, "add")[0], [1])
    assert (judged(project), project.status(T)) == ([(0, 0)], "healthy")
    delete_by_vector(path, add, [0, 1])
    append(path, payments(DAY1, [5]))
    assert (judged(project), values(project.sql(f"SELECT id FROM {T}"))) == ([(0, 1)], [3, 4, 5])
    assert opened(path).rows().statistics is None


def rows_in(path):
    with open_engine("duckdb", UTC) as engine:
        return engine.run(opened(path).rows().select()).to_pylist()


@pytest.mark.parametrize("nested", [False, True])
def test_columns_mapped_by_id_are_found_whatever_the_file_calls_them(path, nested):
    rows = [{"a": 1, "b": 2, **({"s": [{"x": 3, "y": 4}]} if nested else {})}]
    write_deltalake(path, pa.Table.from_pylist(rows), configuration={"delta.columnMapping.mode": "id"})
    assert rows_in(path) == rows
    [file] = path.rglob("*.parquet")
    stored = pq.ParquetFile(file).read()
    a, b, *rest = stored.schema
    pq.write_table(pa.table(stored.columns, schema=pa.schema([a.with_name(b.name), b.with_name(a.name), *rest])), file)
    assert rows_in(path) == rows
    pq.write_table(pa.table({"a": [1]}), file)
    with pytest.raises(DataError, match="no field ids"):
        rows_in(path)


def turn_on(path, *features):
    lists = dict.fromkeys(["readerFeatures", "writerFeatures"], features)
    commit(path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **lists}})


@pytest.mark.parametrize(
    ("feature", "column"),
    [
        ("variantType-preview", {"type": {"type": "array", "elementType": "variant", "containsNull": True}}),
        ("typeWidening", {"metadata": {"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]}}),
    ],
)
def test_a_feature_is_refused_only_once_a_column_uses_it(path, feature, column):
    write_deltalake(path, pa.table({"variant": [1, 2]}))
    turn_on(path, feature, "deletionVectors")
    delete_by_vector(path, logged(path, "add")[0], [0])
    assert rows_in(path) == [{"variant": 2}]
    [metadata] = logged(path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"].append({"name": "new", "type": "long", "nullable": True, "metadata": {}} | column)
    commit(path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    with pytest.raises(DataError, match=feature):
        rows_in(path)


@pytest.mark.parametrize("kind", ["p", "u", "i"])
@pytest.mark.usefixtures("either_store")
def test_deletion_vectors_are_read_as_deltalake_reads_them(path, kind):
    write_deltalake(path, pa.table({"id": range(40)}))
    turn_on(path, "deletionVectors")
    delete_by_vector(path, logged(path, "add")[0], [0, 7, 31], kind)
    [kept] = pa.table(DeltaTable(path).deletion_vectors())["selection_vector"].to_pylist()
    assert [row["id"] for row in rows_in(path)] == [id_ for id_ in range(40) if kept[id_]] and kept.count(False) == 3


def test_a_dynamic_partition_overwrite_is_no_reload(project, path):
    append(path, payments(DAY2, [3]))
    project.watch()
    write_deltalake(path, payments(DAY2, [3, 4]), mode="overwrite", predicate=f"day = '{DAY2}'")
    log = path / "_delta_log" / f"{2:020}.json"
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:  # Spark logs no predicate for it
        action.get("commitInfo", {}).get("operationParameters", {}).pop("predicate", None)
    log.write_text("\n".join(map(json.dumps, actions)))
    assert judged(project) == [(0, 1)]
    write_deltalake(path, payments(DAY2, [5]), mode="overwrite")
    append(path, payments(DAY1, [6]))
    assert [load.replaces for load in opened(path).loads()] == [False, False, False, True, False]


def test_statistics_are_given_only_where_exact(path):
    at = datetime(2026, 5, 4, 0, 0, 0, 999, UTC)
    big = 2**62 + 1
    columns = {"id": [1, big], "at": [at, None], "d": [Decimal("0.10")] * 2, "f": [1.0, float("nan")], "t": ["a", "z"]}
    write_deltalake(path, pa.table({**columns, "day": [DAY1, DAY2]}), partition_by="day")
    known = opened(path).rows().statistics
    assert (known.rows, known.column("id"), known.column("day").max) == (2, ColumnStatistics(0, 1, big), DAY2)
    assert [known.column(name) for name in ("at", "d", "f", "t")] == [ColumnStatistics(n) for n in (1, 0, 0, 0)]


def test_freshness_follows_commit_times(project, write_rules):
    write_rules(RULES + "  - freshness: {max_delay: 1h, id: due}")
    assert project.watch(datetime.now(UTC) + timedelta(hours=2))[0]["due"].status == "fail"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_quarantined_copies_stay_out_of_the_folder(path, make_project, tmp_path, elsewhere):
    if elsewhere:
        catalog = "{quarantine.uri: 'sqlite:///q.db', quarantine.warehouse: ./q}"
        (tmp_path / "dq.yaml").write_text(f"sources: {{lake: {{type: delta, path: tables, catalog: {catalog}}}}}")
    write_deltalake(path, payments(DAY1, [1, 2], [1, -1]))
    before = contents(tmp_path / "tables")
    project = make_project(RULES.replace("min: 0", "min: 0, severity: quarantine"))
    project.watch()
    assert (values(project.quarantined(T)), contents(tmp_path / "tables")) == ([2], before)
    assert (tmp_path / "q").exists() == elsewhere


@pytest.mark.parametrize("amount", [1, -1])
def test_writing_is_refused_and_leaves_nothing(project, path, write_rules, amount):
    write_rules(RULES + "write: append")
    before = contents(path)
    with pytest.raises(DataError, match="watched and never written"):
        project.publish(T, payments(DAY1, [3], amount))
    project.watch()
    assert (contents(path), project.status(T)) == (before, "healthy")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{type: delta}", "takes the folder or URL"),
        ("{type: delta, path: tables, engine: trino}", "is read by duckdb"),
        ("{type: delta, path: nowhere}", "is not a folder"),
        ("{type: delta, path: tables/finance/payments}", "give the folder above it"),
    ],
)
def test_a_wrong_source_is_explained(path, tmp_path, dq, source, message):
    write_deltalake(path, payments(DAY1, [1]))
    (tmp_path / "dq.yaml").write_text(f"sources: {{lake: {source}}}")
    code, output, error = dq("discover")
    assert code and message in " ".join((output + error).split())


def test_a_broken_log_is_an_error_and_no_pass(project, path):
    (path / "_delta_log" / f"{1:020}.json").write_text("{broken")
    assert "Delta failed" in project.watch()[0].results[0].message
    assert project.status(T) != "healthy"


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["append", "update", "delete", "optimize", "restore", "vacuum"]), max_size=6))
def test_changes_hold_every_new_row_and_without_a_note_no_other(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("lake") / "t"
    write_deltalake(path, payments([DAY1, DAY2], [1, 2]), partition_by="day")
    append(path, payments(DAY1, [3, 4]))
    start = opened(path)
    before = read(start.rows()).to_pylist()
    for number, step in enumerate(steps):
        table = DeltaTable(path)
        if step == "append":
            append(path, payments(DAY1, [10 + number]))
        elif step == "update":
            table.update({"amount": "amount + 1"}, predicate=f"id % 3 = {number % 3}")
        elif step == "delete":
            table.delete(f"id % 4 = {number % 4}")
        elif step == "optimize":
            table.optimize.compact()
        elif step == "vacuum":
            vacuum(path)
        elif "vacuum" not in steps:
            table.restore(0)
    now = opened(path)
    changes = now.changes_since(start.checkpoint, None, None)
    wanted, found = [row for row in read(now.rows()).to_pylist() if row not in before], read(changes.new).to_pylist()
    assert all(row in found for row in wanted) if changes.note else found == wanted


def test_a_span_reads_only_its_files_in_the_tables_zone(path):
    zone = ZoneInfo("Asia/Tokyo")
    midnight = datetime(2026, 5, 5, tzinfo=zone).astimezone(UTC)
    for number, microseconds in enumerate([-1, 0, 999]):
        append(path, pa.table({"id": [number], "at": [midnight + timedelta(microseconds=microseconds)]}))
    by_day = Partitioning(column="at", grain="day")
    days = [opened(path).rows(Span(by_day, [Partition.containing(day, "day", zone)])) for day in (DAY1, DAY2)]
    assert [(values(read(rows, zone)), rows.statistics.rows) for rows in days] == [([0], 1), ([1, 2], 2)]


def test_a_writer_that_keeps_no_statistics(project, path):
    pq.write_table(payments(DAY2, [3], -1).drop_columns("day"), path / "bare.parquet")
    size = (path / "bare.parquet").stat().st_size
    add = {"path": "bare.parquet", "partitionValues": {"day": str(DAY2)}, "size": size, "modificationTime": 0}
    commit(path, {"add": {**add, "dataChange": True}})
    assert (judged(project), opened(path).rows().statistics, len(opened(path).commit_times())) == ([(1, 1)], None, 2)


def test_a_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DqError, match='needs the extra "delta"'):
        opened(path)


def test_a_bounded_first_audit_takes_the_newest_files(path):
    for number in (1, 2, 3):
        append(path, payments(DAY1, [number]))
    assert (values(read(opened(path).newest_rows(2))), opened(path).newest_rows(3)) == ([2, 3], None)
