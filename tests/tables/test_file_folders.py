import gzip
import json
import os
import shutil
import time
from datetime import UTC, date, datetime, timedelta
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dq_assets
from dq_assets import DataError
from dq_assets.engines import open_engine
from dq_assets.model.columns.schema_changes import drift
from dq_assets.model.errors import BlockedError, Place, TableMovedError, TableUnfinishedError, VersionGoneError
from dq_assets.model.partition import Partitioning
from dq_assets.model.table import TableSpec
from dq_assets.polling.poll import poll
from dq_assets.tables.file_folders import commits, waiting
from dq_assets.tables.file_folders.storage import Disk
from dq_assets.tables.registry import SourceRequest, open_source
from tests.support.frames import values

T = "s.t"
RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"
DAY1, DAY2 = "day=2026-05-01", "day=2026-05-02"


def put(path, content=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".csv":
        put(path, "".join(",".join(map(str, row)) + "\n" for row in (columns, *zip(*columns.values(), strict=True))))
    elif path.suffix == ".jsonl":
        put(path, "".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist()))
    else:
        pq.write_table(pa.table(columns), path)
    return path


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0.02)


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def folder(lake):
    return lake / "s/t"


@pytest.fixture
def source(lake):
    return connect(lake)


def connect(lake, **settings):
    return open_source("files", SourceRequest("lake", lake, lake.parent, {"path": "."}, write_wait=900, **settings))


@pytest.fixture
def start(tmp_path, lake, make_project):
    def start(*rules):
        sources = {"lake": {"type": "files", "path": "data"}, "other": {"type": "files", "path": "other"}}
        (tmp_path / "other").mkdir(exist_ok=True)
        (tmp_path / "dq.yaml").write_text(json.dumps({"sources": sources, "store": str(tmp_path / "store.db")}))
        project = make_project(*rules)
        project.workspace.open_store(create=True)
        return project

    return start


@pytest.fixture
def later(monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(minutes=16)

    return lambda: monkeypatch.setattr("dq_assets.model.clock.datetime", Clock)


def judged(project):
    return [(one.failing_rows, one.checked_rows) for report in project.watch() for one in report if one.id == "amount"]


def read(rows):
    with open_engine() as engine:
        return engine.run(rows.select()).sort_by("id").to_pydict()


def ids(source):
    return read(source.open(T).rows())["id"]


def test_new_changed_and_deleted_files_are_the_commits(start, folder, tmp_path, monkeypatch):
    first = put(folder / DAY1 / "a.parquet", id=[1, 2], amount=[1, 2])
    project = start(RULES)
    assert (judged(project), project.status(T)) == ([(0, 2)], "healthy")
    assert project.workspace.rulebook.known(T).partition_by == Partitioning(column="day")
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "open", lambda self, path: pytest.fail(f"{path} was opened"))
        assert not poll(project.workspace, datetime.now(UTC)).due
    bad = put(folder / DAY2 / "a.parquet", id=[3], amount=[-1])
    assert (judged(project), project.status(T)) == ([(1, 1)], "blocked")
    project.require_healthy(T, date(2026, 5, 1))

    elsewhere = shutil.copytree(tmp_path / "rules", tmp_path / "machine/rules").parent
    (elsewhere / "dq.yaml").write_text((tmp_path / "dq.yaml").read_text().replace('"path": "', '"path": "../'))
    project = dq_assets.Project(elsewhere)
    assert judged(project) == []
    bad.unlink()
    project.watch()
    assert project.status(T) == "healthy"
    first.unlink()
    project.watch()
    assert project.status(T) == "blocked"


def test_a_rewrite_of_the_same_size_and_time_is_audited_and_bad_rows_are_copied_elsewhere(start, folder, tmp_path):
    path = put(folder / "a.csv", id=[1, 2], amount=[11, 12])
    put(tmp_path / "other/s/copy/a.jsonl", id=[1, 2], amount=[11, 12])
    rules = RULES.replace("id: amount", "id: amount, severity: quarantine")
    project = start(
        rules + "  - reconcile: {metric: sum(amount), against: SELECT sum(amount) FROM other.s.copy, id: same}\n"
    )
    assert (judged(project), project.status(T)) == ([(0, 2)], "healthy")
    before = path.stat()
    os.utime(put(path, id=[1, 2], amount=[11, -2]), ns=(before.st_atime_ns, before.st_mtime_ns))
    failed = {one.id for report in project.watch() for one in report if one.bad}
    assert (failed, values(project.quarantined(T))) == ({"amount", "same"}, [2])
    assert [one for one in folder.parent.rglob("*") if one.is_file()] == [path]


def test_a_table_is_unknown_while_it_waits_and_the_wait_ends(start, folder, later):
    old = put(folder / DAY1 / "a.parquet", id=[1], amount=[1])
    project = start(RULES)
    project.watch()
    (folder / "_temporary").mkdir()
    put(folder / DAY1 / "b.parquet", id=[2], amount=[-1])
    with pytest.raises(BlockedError, match="it is being written"):
        project.require_healthy(T)
    old.unlink()
    assert (judged(project), project.status(T)) == ([], "unknown")
    later()
    assert (judged(project), project.status(T)) == ([(1, 1)], "blocked")


def test_freshness_and_loads_go_by_the_times_of_files(start, folder):
    for days in (5, 4):
        moment = time.time() - days * 86_400
        os.utime(put(folder / f"{days}.parquet", id=range(days)), (moment, moment))
    project = start(f"table: {T}\ntier: 1\nchecks:\n  - freshness: {{max_delay: 2d, id: fresh}}\n")
    assert [one.id for report in project.watch() for one in report if one.bad] == ["fresh"]
    assert [load.rows for load in project.workspace.source("lake").open(T).loads()] == [5, 4]
    put(folder / "0.parquet", id=range(5))
    project.watch()
    assert project.status(T) == "healthy"


def test_which_folders_are_tables(lake, source):
    for name in (
        "s/t/day=1/x/a",
        "s/t/old/a",
        "Sales.db/Orders/a",
        'odd.name/a"b/a',
        "_tmp/t/a",
        "loose",
        "d/t/a",
        "i/data/a",
    ):
        put(lake / f"{name}.parquet", id=[1])
    for name in ("d/t/_delta_log/0.json", "i/metadata/v1.metadata.json", "docs/README.txt", "s/new/a.csv.tmp"):
        put(lake / name, "{}")
    put(lake / "s/t/~$a.xlsx", "an editor's lock")
    (lake / "s/empty").mkdir()
    (lake / "s/link").symlink_to(lake / "Sales.db/Orders")
    (lake / "s/t/day=1/loop").symlink_to(lake / "s")
    assert source.table_names() == ["Sales.Orders", "odd_name.a_b", "s.link", T, "s.t.old"]
    assert connect(lake, exclude=("s.*",)).table_names() == ["Sales.Orders", "odd_name.a_b"]
    assert (ids(source), source.open("s.empty"), source.open("odd_name.A_B").version) == ([1], None, "1")
    with pytest.raises(DataError, match="Delta manages the files"):
        source.open("d.t")
    put(lake / "s/T/a.parquet", id=[1])
    with pytest.raises(DataError, match="could be any of the folders"):
        source.open(T)


def test_a_wrong_or_forbidden_path_is_an_error(lake, folder, source, monkeypatch):
    put(folder / DAY1 / "a.parquet", id=[1])
    with pytest.raises(DataError, match="is itself a table"):
        connect(folder).table_names()
    with pytest.raises(DataError, match="is not a folder; correct its path"):
        connect(lake / "absent").change_tokens([T])
    with pytest.raises(DataError, match='"aws_region" is not a storage option'):
        open_source("files", SourceRequest("lake", lake, lake, {"path": ".", "aws_region": "x"}))
    listed = os.listdir

    def refuse(path):  # permission bits do not stop root
        if str(path).endswith(DAY1):
            raise PermissionError(13, "Permission denied", str(path))
        return listed(path)

    monkeypatch.setattr(os, "listdir", refuse)
    assert source.change_tokens([T]) == {T: "unreadable"}
    with pytest.raises(DataError, match=f"Permission denied.*{DAY1}"):
        source.open(T)


@pytest.mark.parametrize(
    ("name", "cut"),
    [("b.parquet", b""), ("b.parquet", b"PAR1abc"), ("b.csv", "id,n\n2"), ("b.jsonl", '{"id": 2}\n{"id"'),
     ("b.csv.gz", gzip.compress(b"id,n\n2,2\n", mtime=0)[:-9])],
)  # fmt: skip
def test_a_file_with_no_end_is_waited_for_but_not_for_ever(folder, source, later, name, cut):
    put(folder / f"a.{name.split('.')[1]}", id=[1], n=[1])
    put(folder / name, cut)
    token = source.change_tokens([T])
    assert (ids(source), source.change_tokens([T])) == ([1], token)
    later()
    assert source.change_tokens([T]) != token
    with pytest.raises(DataError, match=name):
        source.open(T)


def test_a_job_is_waited_for_until_it_says_that_it_is_done(folder, source):
    old = put(folder / DAY1 / "a.parquet", id=[1])
    for name in (f"{DAY1}/_SUCCESS", f"{DAY2}/.a.parquet", f"{DAY2}/b.parquet.tmp", f"{DAY2}/a.parquet.crc"):
        put(folder / name, "")
    put(folder / DAY2 / "a.parquet", id=[2])
    assert ids(source) == [1]
    put(folder / DAY2 / "_SUCCESS", "")
    assert ids(source) == [1, 2]
    put(folder / DAY1 / "_temporary/0/b.parquet", id=[3])
    old.unlink()
    with pytest.raises(TableUnfinishedError):
        source.open(T)
    (folder / DAY1 / "_temporary/0/b.parquet").rename(old)
    shutil.rmtree(folder / DAY1 / "_temporary")
    assert ids(source) == [2, 3]


def test_a_file_that_changes_while_it_is_read_is_not_judged(folder, source, monkeypatch, later):
    path = put(folder / "a.csv", "id\n1")
    rows = source.open(T).rows()
    put(path, "id\n1\n2\n")
    for attempt in (rows.damage, lambda: read(rows)):
        with pytest.raises(TableMovedError):
            attempt()
    measure = commits.measure

    def while_growing(*given):
        put(path, path.read_text() + "3\n")
        return measure(*given)

    monkeypatch.setattr(commits, "measure", while_growing)
    with pytest.raises(TableUnfinishedError, match="still changing"):
        source.open(T)
    later()
    with pytest.raises(DataError, match="still changing, even after 15"):
        source.open(T)


def test_files_with_different_columns_and_nested_folders(folder, source):
    put(folder / DAY1 / "shop=a%2Fb/a.parquet", id=pa.array([1], pa.int32()), n=[1], note=pa.nulls(1, pa.float64()))
    put(folder / "day=__HIVE_DEFAULT_PARTITION__/shop=c/a.parquet", ID=[2], n=[1.5], note=["x"], shop=["c"], new=[True])
    assert read(source.open(T).rows()) == {
        "id": [1, 2],
        "n": [1, 1.5],
        "note": [None, "x"],
        "new": [None, True],
        "day": [date(2026, 5, 1), None],
        "shop": ["a/b", "c"],
    }
    for name, columns, message in [
        ("shop=c/b.parquet", {"id": [3], "n": [2**53 + 1]}, "would change a value"),
        ("shop=c/b.parquet", {"id": ["x"]}, "no type holds all its values"),
        ("shop=c/b.parquet", {"id": [3], "shop": ["d"]}, "other values than its folder"),
        ("shop=c/b.csv", {"id": [3]}, "b.csv, which would go unread"),
        ("b.parquet", {"id": [3]}, "do not lie in the same key=value folders"),
    ]:
        path = put(folder / DAY1 / name, **columns)
        with pytest.raises(DataError, match=message):
            ids(source)
        path.unlink()


def test_a_column_is_dropped_when_the_newest_files_lack_it(folder, source):
    def columns_after(day, **columns):
        put(folder / f"day=2026-05-0{day}/a.parquet", id=[day], **columns)
        return source.open(T).schema.names

    assert columns_after(2, n=[1]) == columns_after(1) == ["id", "n", "day"]
    assert columns_after(3, m=[1]) == ["id", "m", "day"]
    shutil.rmtree(folder / "day=2026-05-03")
    assert read(source.open(T).rows())["n"] == [None, 1]


def test_a_text_column_that_gets_its_first_value_is_not_retyped(start, folder):
    put(folder / "a.csv", "id,n\n1,\n")
    project = start(f"table: {T}\ntier: 1\n")
    project.watch()
    put(folder / "b.csv", "id,n\n2,5\n")
    assert not [one.message for report in project.watch() for one in report if one.bad and one.kind == "schema_drift"]
    assert project.status(T) == "healthy"


def test_the_first_fraction_in_a_text_file_only_widens_its_column(start, folder):
    project = start(f"table: {T}\ntier: 1\n")

    def failed_with(name, value):
        put(folder / name, id=[1], n=[value])
        return [one.kind for report in project.watch() for one in report if one.bad and one.kind.startswith("schema")]

    assert failed_with("a.csv", 1) == []
    assert (failed_with("b.csv", 1.5), project.status(T)) == (["schema_growth"], "healthy")
    assert (failed_with("b.csv", "x"), project.status(T)) == (["schema_drift"], "blocked")


def test_a_fraction_inside_a_json_object_widens_its_field_for_good(folder, source):
    put(folder / "a.jsonl", id=[1], price=[{"net": 1}])
    before = source.open(T).schema
    path = put(folder / "b.jsonl", id=[2], price=[{"net": 1.5}])
    version = source.open(T)
    assert [change.kind for change in drift(before, version.schema)] == ["widened"]
    assert read(version.rows())["price"] == [{"net": 1}, {"net": 1.5}]
    path.unlink()
    assert source.open(T).schema == version.schema


def test_folders_named_after_personal_values_are_refused(lake, folder):
    put(folder / "email=ann@example.com/a.parquet", id=[1])
    spec = TableSpec(T, Place("t.yaml"), "default", pii=("email",))
    with pytest.raises(DataError, match='"email" is under pii') as refusal:
        connect(lake, spec_of=lambda table: spec).open(T)
    assert "ann" not in str(refusal.value)


def test_each_text_file_is_read_as_it_is_alone(folder, source):
    put(folder / "a.csv", "id,at,n,code\n1,13/01/2026,NA,7\n")
    put(folder / "b.csv", "id,at,n,code\n2,01/14/2026,NA,8\n")
    put(folder / "c.csv", "id;at;n;code\n3;2026-01-15;1,5;x\n")
    put(folder / "empty.csv", "")
    put(folder / "header.csv", "id,at,n,code\n")
    days = [date(2026, 1, day) for day in (13, 14, 15)]
    assert read(source.open(T).rows()) == {"id": [1, 2, 3], "at": days, "n": [None, None, 1.5], "code": ["7", "8", "x"]}


def test_the_changes_between_any_two_versions_follow_a_plain_model(lake, folder):
    spec = TableSpec(T, Place("t.yaml"), "default", partition_by=Partitioning(column="on"))
    source, random, files, past = connect(lake, spec_of=lambda table: spec), Random(1), {}, []
    for step in range(12):
        name = f"{random.randrange(4)}.parquet"
        if name in files and random.random() < 0.4:
            (folder / name).unlink()
            del files[name]
        else:
            files[name] = step, {date(2026, 5, random.randint(1, 9)) for _ in range(2)}
            put(folder / name, id=[step] * len(files[name][1]), on=sorted(files[name][1]))
        now = source.open(T)
        past.append((now, dict(files)))
        then, before = random.choice(past)
        changes = now.changes_since(then.checkpoint, spec, None)
        new = {step for step, _ in files.values()} - {step for step, _ in before.values()}
        lost = {day for name, file in before.items() if files.get(name) != file for day in file[1]}
        assert (set(read(changes.new)["id"]), {one.day for one in changes.shrunk}) == (new, lost)
        if lost:
            with pytest.raises(VersionGoneError):
                source.open(T, then.version).rows()


def test_a_deleted_file_leaves_a_gap_between_the_windows_of_other_files(start, folder):
    files = [put(folder / f"{at}.parquet", k=[1], a=[at], b=[at + 1]) for at in range(3)]
    options = "key: k, start: a, end: b, allow_gaps: false, allow_ended: true, id: w"
    project = start(f"table: {T}\nchecks:\n  - validity_windows: {{{options}}}\n")
    project.watch()
    assert project.status(T) == "healthy"
    files[1].unlink()
    (report,) = project.watch()
    assert report["w"].message.endswith(": gap (2 rows)")
