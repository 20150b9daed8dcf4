"""Runs everything on a lake of markers, with a secret in each setting, and searches all that comes out."""

import json
import logging

import pandas as pd
import pyarrow.parquet as pq
import pytest
import typer

import dq_assets
from dq_assets.cli.main import app
from tests.support.branches import BranchWriter
from tests.support.frames import frame
from tests.support.lake import create
from tests.support.openmetadata_server import CatalogServer
from tests.support.planted_values import BAD_FILES, day, people, plant
from tests.support.privacy_outputs import NUMBER, SECRET, TEXT

# The dashboard is called in this process. The others read no cell and no setting.
NOT_RUN = {"serve", "demo", "schema", "import", "contract diff"}


@pytest.fixture
def catalog(monkeypatch):
    # Its schemas are not in the repository, and the search needs none.
    monkeypatch.setattr("tests.support.openmetadata_server.validate_request", lambda body, schema: None)
    with CatalogServer() as server:
        yield server
        server.shutdown()


def configure(root, web, catalog, monkeypatch):
    at = f"user:{SECRET}-password@127.0.0.1:{web.port}"
    lake = {"uri": "sqlite:///catalog.db", "warehouse": "./lake", "s3.secret-access-key": SECRET, "token": SECRET}
    lineage = {"type": "http", "url": f"http://{at}", "auth": {"type": "api_key", "apiKey": SECRET}}
    settings = {
        "sources": {"lake": {"catalog": lake}},
        "alerts": {"wait": "0s", "heartbeat": f"http://{at}/{SECRET}", "pagerduty_url": f"http://{at}/pages"},
        "openlineage": {"transport": lineage},
        "openmetadata": {"url": f"http://user:{SECRET}@127.0.0.1:{catalog.server_port}", "token": SECRET},
        "policy": {"url": f"http://{at}", "token": SECRET, "tables": "crm.copy"},
    }
    monkeypatch.setenv("SECRET", SECRET)
    (root / "dq.yaml").write_text(json.dumps(settings).replace(SECRET, "${SECRET}"))
    team = {"alert": f"json://{at}/${{SECRET}}?key=${{SECRET}}", "page": {"pagerduty": "${SECRET}-routing"}}
    (root / "rules/teams.yaml").write_text(json.dumps({"teams": {"crm": team}}).replace(SECRET, "${SECRET}"))


def publish(outputs, project, given):
    call, dq = outputs.call, outputs.dq
    first = call(project.publish, "crm.keys", people(1, start=1))
    assert first.quarantined_rows
    call(project.publish, "crm.keys", people(1, start=5))
    assert not call(project.publish, "crm.keys", people(2, 1)).published
    assert not call(project.publish, "crm.keys", frame(f"SELECT '{TEXT}' AS key, '{TEXT}' AS number")).published
    for batch in project.batches("crm.keys"):
        dq("discard", batch.id)
    assert isinstance(call(project.publish, "crm.people", people(1), day(2)), dq_assets.DataError)
    assert dq("publish", "crm.typed", given / "mistyped.csv")[0] == 2
    pq.write_table(people(1), given / "people.parquet")
    code, printed = dq("publish", "crm.people", given / "people.parquet", "--partition", day(1))
    assert code == 1, printed
    [held] = project.batches("crm.people")
    assert dq("release", held.id, "--reason", "known")[0] == 0
    assert [dq("publish", table)[0] for table in ("crm.copy", "crm.cast")] == [1, 2]
    return first, held


def watch(outputs, project):
    table = create(project, "crm.watched", people(32, 3), "day")
    create(project, "crm.gone", people(1))
    assert outputs.dq("discover")[0] == 0
    outputs.call(project.watch)
    table.append(people(2, word="new").take([0, 6] * 200))
    project.catalog.drop_table("crm.gone")
    assert outputs.dq("watch", "--format", "json")[0] == 2
    outputs.dq("retire", "crm.gone")
    assert outputs.dq("feedback", "crm.watched", "--as", "one-off")[0] == 0
    table.append(people(1))
    BranchWriter(project.catalog, "crm.watched").append(people(1, word="branch"))
    assert outputs.dq("promote", "crm.watched", "--branch", "audit")[0] in (0, 1)


def look(outputs, project, given, batch):
    call, dq = outputs.call, outputs.dq
    data = [f"--data=crm.{name}={given / 'people.parquet'}" for name in ("people", "keys")]
    assert "*****" in dq("check", "rules/people.yaml", *data, "--explain", "--format", "junit")[1]
    call(project.report, batch.id)
    call(project.batches)
    call(project.sql, "SELECT CAST(word AS INTEGER) FROM crm.keys")
    call(project.require_healthy, "crm.copy")
    call(project.explain, "crm.keys", {"key": f"{TEXT}-1"})
    incidents = call(project.incidents)
    for command in (
        *(["status"], ["batches"], ["show", batch.id], ["incidents", "--all"], ["noise"], ["coverage"], ["report"]),
        ["rules", "crm.people"],
        *([name, incident.id] for incident in incidents[:3] for name in ("incidents", "why")),
        ["why", batch.id],
        *(["sql", "SELECT * FROM crm.keys"], ["quarantine", "show", "crm.keys"], ["explain", "--batch", batch.id]),
        ["explain", "crm.people", "--key", f"key={TEXT}-2"],
        ["explain", "crm.keys", "--key", f"number={NUMBER}"],
    ):
        assert [dq(*command, "--format", format_)[0] for format_ in ("table", "json")] == [0, 0], command
    outputs.allow_typed("explain", f"{TEXT}-1")
    outputs.allow_typed("dq explain crm.people --key", f"{TEXT}-2")
    outputs.allow_typed("dq explain crm.keys --key", str(NUMBER))
    for format_ in ("text", "json", "markdown"):
        assert dq("diff", "crm.keys", given / "people.parquet", "--format", format_)[0] == 1
    dq("suggest", "crm.watched")
    dq("backtest", "crm.watched", "--days", "2", "--format", "json")
    for command in (["lint"], ["test"], ["doctor"], ["register"], ["deliver"], ["report", "--format", "csv"]):
        dq(*command)
    return incidents


def override(outputs, first, incident):
    assert outputs.dq("bad-rows", "crm.keys", "bad-rows.csv")[0] == 0
    assert outputs.dq("quarantine", "erase", "crm.keys", "--key", f"key={TEXT}-1")[0] == 0
    for command in (
        ["ack", incident.id],
        ["assign", incident.id, "someone"],
        ["note", incident.id, "looking"],
        ["resolve", incident.id, "--as", "fixed"],
        ["reopen", incident.id],
        ["mute", "crm.*", "--for", "1h", "--reason", "known"],
        ["unmute", "crm.*"],
        ["quarantine", "replay", "crm.keys"],
        ["accept-schema", "crm.keys", "--reason", "known"],
        ["rollback", "crm.keys", "--to", first.batch_id],
        ["cleanup", "crm.keys"],
        ["export"],
    ):
        outputs.dq(*command)


def commands(group, above=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [above + name]


def test_no_rule_shows_a_cell(outputs, tmp_path):
    plant(tmp_path)
    data = {"crm.people": people(1), "crm.keys": people(1, start=9).to_pandas()}
    report = outputs.call(dq_assets.check, "rules/people.yaml", data)
    assert [result.id for result in report if not result.bad] == []
    outputs.assert_no_leak()


def test_no_refusal_of_data_shows_a_cell(outputs, tmp_path):
    given, project = plant(tmp_path), dq_assets.Project(tmp_path)
    for rows in (pd.DataFrame({"n": [NUMBER, TEXT]}), pd.DataFrame({"n": [NUMBER**2]}), [TEXT], {"n": TEXT}):
        assert isinstance(outputs.call(project.publish, "crm.typed", rows), dq_assets.DataError)
    for name in BAD_FILES:
        outputs.dq("check", "rules/typed.yaml", "--data", f"crm.typed={given / name}")
        outputs.call(project.publish, "crm.typed", given / name)
    outputs.keep_files(but=given)
    outputs.assert_no_leak()


@pytest.mark.services
def test_no_cell_and_no_secret_comes_out(outputs, tmp_path, web, catalog, monkeypatch):
    given = plant(tmp_path)
    configure(tmp_path, web, catalog, monkeypatch)
    assert outputs.dq("init")[0] == 0
    project = dq_assets.Project(tmp_path)
    first, released = publish(outputs, project, given)
    watch(outputs, project)
    dq_assets.table("crm.people")(lambda: people(1))
    runs = outputs.dagster(["crm.people", "crm.cast"], str(day(1)))
    assert ("*****" in str(runs["crm.people"].checks), "*****" in runs["crm.cast"].failure) == (True, True)
    incidents = look(outputs, project, given, released)
    pages = outputs.browse()
    assert ({pages["/metrics"], pages[f"/batches/{released.id}"]}, len(pages) > 20) == ({200}, True)
    override(outputs, first, incidents[0])

    for name in ("results", "profiles", "load_metrics", "incidents", "status"):
        rows = project.read(f"dq.{name}").to_pylist()
        assert rows, name
        outputs.keep(f"dq.{name}", rows)
    paths = {request.path.partition("?")[0] for request in web.requests}
    assert paths == {f"/{SECRET}", "/pages", "/api/v1/lineage", "/v1/data/dq/publish"} and catalog.results
    outputs.keep("sent", *(request.text.replace(f"{SECRET}-routing", "") for request in web.requests))
    outputs.keep("OpenMetadata", catalog.kept, catalog.edges, catalog.results)
    outputs.keep_files(but=given)
    outputs.assert_no_leak()
    run = {" ".join(map(str, command[:words])) for command in outputs.commands for words in (1, 2)}
    assert set(commands(typer.main.get_command(app))) - run == NOT_RUN


def test_the_search_finds_what_is_shown_on_purpose(outputs, make_project, tmp_path, web):
    rules = "table: t\ntier: 1\nowner: crm\nunmasked: word\nchecks: [length: {column: word, max: 1}]"
    project = make_project(rules)
    (tmp_path / "rules/teams.yaml").write_text(f"teams: {{crm: {{alert: '{web.url('/')}'}}}}")
    (tmp_path / "dq.yaml").write_text("alerts: {wait: 0s}")
    dq_assets.table("t")(lambda: people(1))
    outputs.dagster(["t"])
    batch = project.batches()[0].id
    outputs.dq("sql", f"SELECT number FROM dq_batch('{batch}')", "--show-values")
    outputs.browse()
    outputs.keep("dq.results", project.read("dq.results").to_pylist())
    outputs.keep("sent", *(request.text for request in web.requests))
    outputs.keep_files(but=tmp_path / "rules")
    logging.getLogger("any.library").debug("%s", SECRET.upper())
    outputs.call(int, f"{NUMBER:,}")
    found = outputs.leaks()
    places = {"Dagster's instance", f"the page /batches/{batch}", "dq.results", "sent", ".dq/store.db", "int raised"}
    assert places | {"int raised, logged"} <= found.keys()
    assert any(place.startswith("dq sql") for place in found)
