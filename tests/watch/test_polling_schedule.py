"""The sensor asks a large catalog about its tables in turns, and a Delta table only for its next commit."""

import json
import random
import shutil
import time
from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import dq_assets
from dq_assets.model.errors import SourceThrottledError
from dq_assets.polling import turns
from dq_assets.polling.poll import DueTable, poll
from dq_assets.tables.delta.storage import Storage
from tests.support.delta import clean_log
from tests.support.estates import START, Estate
from tests.support.rest_catalog import rest_catalog

ROWS = pa.table({"id": [1]})


def due(project, now):
    found = poll(project.workspace, now, deadline=time.monotonic() + 60)
    assert not found.faults
    return [one.name for one in found.due]


@pytest.mark.parametrize("seed", range(2))
def test_commits_are_seen_in_time_and_within_the_rate(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(turns, "REQUESTS_A_SECOND", 0.95)  # a tenth of the rate, for a tenth of the tables
    chance = random.Random(seed)
    estate = Estate(tmp_path, chance.randint(150, 250), chance.randint(5, 15), chance.randint(1, 8))
    rates, first, others = estate.simulate(1000, seed, gaps=range(15, 21), restarts=0.03)
    assert max(rates) <= 1 and 0 < first <= 60 and 0 < others <= 900


@pytest.mark.parametrize("seed", range(20))
def test_the_rounds_keep_both_promises_unless_they_report_a_shortfall(seed):
    chance = random.Random(seed)
    demand = turns.Demand(chance.randint(0, 450), chance.randint(100, 4000), chance.randint(1, 200))
    first, others = (
        dict.fromkeys((f"{tier}{n}" for n in range(count)), 0)
        for tier, count in zip("ab", astuple(demand), strict=False)
    )
    worst, rates = {"a": 0, "b": 0}, demand.rates(turns.REQUESTS_A_SECOND)
    allowed = int((turns.REQUESTS_A_SECOND - demand.listing_rate) * 15)
    for now in range(15, 2000, 15):
        for name in turns.tables_in_turn(list(first), list(others), rates, 15)[:allowed]:
            asked = first if name in first else others
            worst[name[0]] = max(worst[name[0]], now - asked.pop(name))
            asked[name] = now
    assert (worst["a"] <= 60 and worst["b"] <= 900) or demand.shortfall(turns.REQUESTS_A_SECOND)


def test_too_many_tier_1_tables_are_reported_and_the_rate_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "REQUESTS_A_SECOND", 0.95)
    estate = Estate(tmp_path, 200, 100, 2)
    for seconds in (0, 15, 86_400):
        estate.requests.clear()
        assert "100 tier-1 tables and 100 others are too many" in estate.tick(seconds).shortfalls["lake"]
        assert 0 < len(estate.requests) <= 15


def test_a_small_code_location_gets_its_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "REQUESTS_A_SECOND", 0.95)
    estate = Estate(tmp_path, 200, 15, 1)
    small = ["small.a", "small.b", "small.z"]
    estate.first.add("small.z")
    estate.versions |= dict.fromkeys(small, 0)
    estate.audit([DueTable(name, "v0") for name in small])
    seen = {name: [0] for name in small}
    estate.versions |= dict.fromkeys(small, 1)
    for seconds in range(0, 450, 15):
        for one in estate.tick(seconds, ["small"]).due:
            seen[one.name].append(seconds)
    assert all(len(times) > 1 for times in seen.values())
    assert len(seen["small.z"]) >= 8 and len(estate.requests) <= 450 * 0.1


def test_a_catalog_that_refuses_part_of_each_tick_is_still_gone_through(tmp_path, monkeypatch):
    estate, found = Estate(tmp_path, 100, 100, 1), set()
    asked = estate._asked

    def refusing():
        if len(estate.requests) >= 32:
            raise SourceThrottledError("busy", "lake", timedelta())
        asked()

    monkeypatch.setattr(estate, "_asked", refusing)
    estate.versions = dict.fromkeys(estate.versions, 1)
    for hour in range(8):
        estate.requests.clear()
        tick = estate.tick(3600 * hour)
        found |= {one.name for one in tick.due}
        estate.audit(tick.due)
        assert hour or tick.busy
    assert found == set(estate.versions)


def test_a_new_table_beside_one_of_tier_1_is_found_within_a_minute(tmp_path):
    estate = Estate(tmp_path, 100, 1, 20)
    for seconds in range(0, 60, 15):
        estate.tick(seconds)
    estate.versions["n0.new"] = 1
    assert "n0.new" in [one.name for seconds in range(60, 120, 15) for one in estate.tick(seconds).due]


def test_a_build_does_not_read_a_delta_table_that_was_made_again_unaudited(tmp_path, make_project):
    lake = {"catalog": {"uri": "sqlite:///catalog.db", "warehouse": "./lake"}}
    sources = {"lake": lake, "raw": {"type": "delta", "path": "./tables"}}
    (tmp_path / "dq.yaml").write_text(json.dumps({"sources": sources}))
    write_deltalake(path := tmp_path / "tables/t", ROWS)
    project = make_project(
        "table: raw.t\ntier: 1\nchecks:\n  - range: {column: id, min: 0}",
        "table: shop.b\ndepends_on: [raw.t]\nquery: SELECT * FROM raw.t",
    )
    project.workspace.open_store(create=True)
    project.watch()
    shutil.rmtree(path)
    write_deltalake(path, pa.table({"id": [-1]}))
    with pytest.raises(dq_assets.BlockedError):
        project.build("shop.b")


def test_a_table_is_asked_sooner_around_its_usual_load(tmp_path):
    estate, name = Estate(tmp_path, 100, 0, 1), "n0.t99"
    with estate.workspace.store.write() as records:
        loads = [(START - timedelta(hours=hours)).isoformat() for hours in range(200, 0, -1)]
        records.states._set(name, loads=loads, audited_version="1")
    estate.tick(0)
    estate.versions = dict.fromkeys(estate.versions, 1)
    assert name in [one.name for one in estate.tick(45).due[:10]]


def test_a_rest_catalog_is_asked_conditionally_and_callers_see_the_present(tmp_path, write_rules, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with rest_catalog(tmp_path) as server:
        server.gives_etags = True
        table = server.catalog.create_table("finance.a", ROWS.schema)
        table.append(ROWS)
        write_rules(
            "table: finance.a\ntier: 1\nchecks:\n  - range: {column: id, min: 0}",
            "table: finance.b\ndepends_on: [finance.a]\nquery: SELECT * FROM finance.a",
        )
        (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"lake": {"catalog": {"uri": server.url}}}}))
        project, now = dq_assets.Project(tmp_path), datetime.now(UTC)
        project.workspace.open_store(create=True)
        project.watch()
        assert due(project, now) == [] and 304 not in server.statuses
        assert due(dq_assets.Project(tmp_path), now) == [] and server.statuses.count(304) == 1
        table.append(pa.table({"id": [-1]}))
        assert due(project, now) == due(project, now) == ["finance.a"]
        with pytest.raises(dq_assets.BlockedError):
            project.build("finance.b")


@pytest.mark.parametrize("change", ["append", "made again", "cleaned"])
def test_a_delta_log_is_listed_once_a_round(tmp_path, make_project, monkeypatch, change):
    (tmp_path / "dq.yaml").write_text("sources: {lake: {type: delta, path: ./tables}}")
    write_deltalake(path := tmp_path / "tables/t", ROWS)
    project, listed, names = make_project("table: t"), [], Storage.names
    project.workspace.open_store(create=True)
    project.watch()
    now = datetime.now(UTC)
    assert due(project, now) == []
    monkeypatch.setattr(Storage, "names", lambda self, folder: listed.append(folder) or names(self, folder))
    assert (due(project, now), listed) == ([], [])
    if change == "made again":
        shutil.rmtree(path)
    for _ in range(2 if change == "cleaned" else 1):
        write_deltalake(path, ROWS, mode="append")
    if change == "cleaned":
        clean_log(path)
    assert [one.name for one in poll(dq_assets.Project(tmp_path).workspace, now).due] == ["t"]
    assert due(project, now + timedelta(minutes=0 if change == "append" else 14)) == ["t"]
