"""Watching costs what changed, and each quick way gives what the plain way gives."""

import random
from collections import Counter
from datetime import date

import pyarrow as pa
import pytest

from dq_assets.batches.remaining_rows import still_in
from dq_assets.engines.duckdb import DuckDBEngine
from dq_assets.model.queries.relation import ParquetFiles, inputs
from dq_assets.project.session import open_session
from dq_assets.tables.files.frames import open_frame
from dq_assets.tables.iceberg.read.commit_files import files_of
from dq_assets.tables.iceberg.read.manifests import Manifests
from tests.support.iceberg_writer import upsert
from tests.support.lake import compact
from tests.support.plain_iceberg import T, create

RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def items(ids, amount=1):
    return pa.table({"id": pa.array(ids, pa.int64()), "amount": [amount] * len(ids)}).cast(
        pa.schema([("id", pa.int64()), ("amount", pa.int64())])
    )


def test_catching_up_on_appends_reads_one_manifest_list(make_project, monkeypatch):
    project = make_project(RULES)
    table = create(project, items([0]))
    project.watch()
    for number in range(1, 7):
        table.append(items([number] * (number != 3), -1 if number == 2 else 1))
    read, of = set(), Manifests.of
    monkeypatch.setattr(Manifests, "of", lambda self, one, io: read.add(one.snapshot_id) or of(self, one, io))
    ((result,),) = ([one for one in report if one.id == "amount"] for report in project.watch())
    assert (result.failing_rows, result.checked_rows) == (1, 5)
    assert read == {table.current_snapshot().snapshot_id}


@pytest.mark.parametrize("merges", [False, True])
def test_the_files_of_many_commits_are_those_in_each_ones_own_list(make_project, merges):
    draw, project = random.Random(merges), make_project(RULES)
    table = create(project, items([0, 1]))
    merging = {"commit.manifest-merge.enabled": str(merges), "commit.manifest.min-count-to-merge": "3"}
    table.transaction().set_properties(merging).commit_transaction()
    steps = [
        *[lambda first: table.append(items([first, first + 1]))] * 5,
        *[lambda first: table.delete(f"id == {draw.randrange(first)}")] * 3,
        *[lambda first: table.delete(f"id >= {first - 4}")] * 2,
        lambda first: table.overwrite(items([first]), f"id < {first // 2}"),
        lambda first: table.append(items([])),
        lambda first: compact(table),
    ]
    for number, step in enumerate(draw.sample(steps, len(steps)), 1):
        step(number * 2)
        table.refresh()
    upsert(table, {"id": [1]}, items([1]))
    version = project.workspace.source_of(T).open(T)
    commits = version.history()[::-1]
    own = {one.snapshot_id: files_of(version, [one])[one.snapshot_id] for one in commits}
    assert any(one.removed for one in own.values())
    for end in range(1, len(commits) + 1):
        assert files_of(version, commits[:end]) == {one.snapshot_id: own[one.snapshot_id] for one in commits[:end]}


def test_holds_are_reviewed_without_reading_the_files_that_cannot_have_their_rows(make_project, monkeypatch):
    project = make_project(RULES)
    table = create(project, items(range(100)))
    (old,) = (task.file.file_path.removeprefix("file://") for task in table.scan().plan_files())
    for number in range(100, 104):
        table.append(items([number]))
    project.watch()
    for number in (201, 202, 203):
        table.append(items([number, number + 10], -1))
        project.watch()
    read, materialize = [], DuckDBEngine.materialize

    def noted(self, name, query):
        read.extend(path for one in inputs(query) if isinstance(one, ParquetFiles) for path in one.paths)
        return materialize(self, name, query)

    monkeypatch.setattr(DuckDBEngine, "materialize", noted)
    for gone, still_open in (("id == 100", 3), ("id in (201, 211, 202)", 2), ("amount < 0", 0)):
        table.delete(gone)
        project.watch()
        with project.workspace.store.read() as records:
            assert sum(one.rule_id == "amount" for one in records.findings.of(T)) == still_open
    assert project.status(T) == "healthy"
    assert read
    assert old not in read


def test_the_rows_that_are_left_are_those_that_the_table_has_too(make_project):
    draw, project = random.Random(3), make_project(RULES)
    values = {"id": [1, 2, 3], "day": [date(2026, 5, 1), None], "name": ["a", "é" * 40], "tags": [[1.5], None]}
    schema = pa.table({name: some[:1] for name, some in values.items()}).schema

    def some_rows(count):
        rows = [{name: draw.choice(some) for name, some in values.items()} for _ in range(count)]
        return pa.Table.from_pylist(rows, schema)

    def counts(rows):
        return Counter(map(str, rows.to_pylist()))

    table = create(project, some_rows(4))
    for _ in range(4):
        table.append(some_rows(3))
    stored = table.scan().to_arrow().cast(schema)
    with open_session(project.workspace, project.workspace.usable(T)) as session:
        rows = session.version(T).rows()
        cases = [[some_rows(draw.randrange(5)) for _ in range(draw.randint(1, 3))] for _ in range(8)]
        for parts in [*cases, [stored[:2], stored[5:7]], [stored[:1]] * 3]:
            left = still_in(session, rows, [open_frame(T, part) for part in parts])
            found = [counts(session.engine.run(one.select())) for one in left]
            assert found == [counts(part) & counts(stored) for part in parts]
