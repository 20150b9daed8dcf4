import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from dq_assets.defs.specs import asset_spec
from dq_assets.incidents.alerting import update_incidents
from dq_assets.rules.settings.links import table_path
from tests.support.dashboard_shop import HOSTILE, HOSTILE_TABLE, ORDERS, day, make_shop
from tests.support.frames import frame
from tests.support.lake import create
from tests.web.reading import links, words

OWN = {"Sec-Fetch-Site": "same-origin"}
PAGES = ("/", "/incidents", "/tables", "/scorecards", "/service-levels", "/coverage", "/noise")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


def test_every_link_leads_to_a_page_where_text_stays_text(shop, visit):
    client, seen = visit(shop), ["/"]
    for address in seen:
        answer = client.get(address)
        assert answer.status_code == 200, address
        assert not re.search(r"<img|<script(?! src=\"/page.js)|href=\"javascript| style=", answer.text), address
        seen += sorted(links(answer) - set(seen))
    assert {*PAGES, table_path(HOSTILE_TABLE)} < set(seen)
    assert HOSTILE in words(client.get(table_path(HOSTILE_TABLE)))


def test_a_rule_is_shown_with_the_pattern_that_it_came_through(make_project, visit):
    project = make_project("table: raw.a\n---\ntable: raw.*\nchecks: [not_null: id]")
    project.discover()
    assert ".yaml:4 (pattern raw.*)" in words(visit(project).get("/tables/raw.a"))


def test_a_table_is_charted_with_the_bands_that_it_was_judged_by(shop, visit):
    page = visit(shop).get("/tables/SHOP.orders").text
    result = shop.report(shop.batches(ORDERS)[0].id)[f"{ORDERS}.row_count_anomaly"]
    assert f"<title>{day(1)}: 41; expected from {result.details['band low']:.4g} up to" in page
    assert (page.count('class="dot failed"'), page.count('class="dot"')) == (1, 29)


def test_the_last_good_version_of_a_watched_table_is_the_one_before_its_bad_rows(make_project, visit):
    project = make_project("table: shop.a\ntier: 1\nchecks: [{range: {column: n, min: 0}}]")
    table = create(project, "shop.a", frame("SELECT 1 AS n"))
    good = table.current_snapshot().snapshot_id
    project.watch()
    table.append(frame("SELECT -1 AS n"))
    project.watch()
    assert f"Last good version {good} " in words(visit(project).get("/tables/shop.a"))


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ("/tables/shop.order", 404, 'did you mean "shop.orders"'),
        ("/incidents/i99", 404, 'no incident "i99"'),
        ("/batches/b0", 404, 'no batch "b0"'),
        ("/scorecards?days=0", 400, "from 1 to 366"),
        (f"/noise?days={'9' * 5000}", 400, "from 1 to 366"),
        ("/service-levels?target=nan", 400, "like 99.5"),
        ("/service-levels?target=100", 400, "like 99.5"),
        ("/tables?page=-3&q=+SHOP+", 200, "2 tables"),
        ("/tables?page=99&status=blocked", 200, "1 table"),
        ("/tables?status=stoped", 400, 'did you mean "stopped"'),
        ("/scorecards/details?day=9999-12-31", 400, "like 2026-05-04"),
        ("/scorecards/details?dimension=valid", 400, "validity"),
        ("/scorecards/details?table=x", 404, 'no table "x"'),
    ],
    ids=range(13),
)
def test_odd_addresses(shop, visit, address, status, cause):
    answer = visit(shop).get(address)
    assert (answer.status_code, cause in words(answer)) == (status, True)


def test_a_lost_store_is_never_shown_as_health(held, visit, tmp_path):
    client, store = visit(held), tmp_path / ".dq/store.db"
    client.get("/")
    store.rename(tmp_path / "away")
    for address in (*PAGES, "/tables/a", "/incidents/i1", "/batches/b0"):
        answer = client.get(address)
        assert (answer.status_code, "no table's health is known" in words(answer)) == (503, True), address
    assert client.get("/metrics").status_code == 503
    (tmp_path / "away").rename(store)
    assert "1 blocked" in words(client.get("/"))


def test_edits_show_without_a_restart_and_long_lists_are_paged(make_project, write_rules, visit, tmp_path):
    client = visit(make_project())
    assert [client.get(address).status_code for address in PAGES] == [200] * len(PAGES)
    assert "no tables yet" in words(client.get("/"))
    write_rules(*(f"table: t{number:02}" for number in range(60)), "table: broken\nchecks: [{not_nul: x}]")
    assert re.search(r'1 mistake.*unknown check "not_nul".*60 unknown 0 healthy', words(client.get("/")))
    assert re.search(r"t49 .* t59 .* 51 to 61 of 61", words(client.get("/tables?page=2")))
    (tmp_path / "dq.yaml").write_text("sorces: {}")
    assert "dq.yaml:1" in words(client.get("/"))


def test_mistakes_that_only_lint_found_are_shown(held, visit, tmp_path):
    (tmp_path / "rules/teams.yaml").write_text("teams: [")
    rules = next(path for path in (tmp_path / "rules").iterdir() if path.name != "teams.yaml")
    held.publish("a", frame("SELECT 5 AS n"))
    rules.write_text(rules.read_text().replace("column: n", "column: nn"))
    client = visit(held)
    for address in ("/", "/problems", "/tables/a"):
        answer = client.get(address)
        assert (answer.status_code, "teams.yaml:" in words(answer), '"nn"' in words(answer)) == (200, True, True)


def test_every_dot_and_score_leads_to_what_is_behind_it(shop, visit):
    client = visit(shop)
    table = client.get(f"/tables/{ORDERS}").text
    assert len(re.findall(r"<a [^>]*href[^>]*><title>[^<]*</title><circle", table)) == table.count("<circle") > 0
    assert all(f'href="/batches/{one.id}"' in table.partition("<svg")[2] for one in shop.batches(ORDERS))
    behind = [link for link in links(client.get("/scorecards?days=7")) if "/details" in link]
    assert {f"/scorecards/details?days=7&day={day(0)}", "/scorecards/details?days=7&owner=team-shop"} <= set(behind)
    for link in behind:
        assert any(one.startswith("/tables/") for one in links(client.get(link))), link
    assert f"/batches/{shop.batches(ORDERS)[0].id}" in links(client.get("/scorecards/details?owner=team-shop"))


def test_dagster_and_alerts_link_here_once_the_address_is_set(held, tmp_path):
    def metadata():
        rulebook = held.workspace.refresh().rulebook
        return asset_spec(rulebook.known("a"), rulebook, built=False).metadata

    assert "dashboard" not in metadata()
    (tmp_path / "dq.yaml").write_text("dashboard_url: https://example.com/dq/")
    assert metadata()["dashboard"].value == "https://example.com/dq/tables/a"
    (message,) = update_incidents(held.workspace, datetime.now(UTC) + timedelta(minutes=5))
    assert "Dashboard: https://example.com/dq/incidents/i1\n" in message.body


def test_it_runs_without_dagster():
    subprocess.run(
        [sys.executable, "-c", "import sys, dq_assets.web.server; assert 'dagster' not in sys.modules"], check=True
    )
