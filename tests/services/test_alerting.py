"""A missed freshness objective under Dagster's real daemon."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import dq_assets
from tests.alerts.receivers import HttpReceiver
from tests.frames import frame
from tests.services.dagster_dev import dagster_dev

pytestmark = pytest.mark.services

RULES = "table: shop.{}\nowner: {}\nchecks:\n  - freshness: {{column: seen, max_delay: 1h, id: {}_on_time}}\n"


@pytest.fixture
def webhook():
    with HttpReceiver() as receiver:
        yield receiver


def test_a_late_table_alerts_its_owner_or_else_the_log(tmp_path, dq, write_rules, webhook, page, monkeypatch):
    monkeypatch.setenv("SALES_URL", webhook.url("/sales"))
    dq("init")
    write_rules(RULES.format("orders", "sales", "orders"), RULES.format("stock", "depot", "stock"))
    (tmp_path / "rules/teams.yaml").write_text('teams: {sales: {alert: "${SALES_URL}"}, depot: {}}')
    # Loaded on time, three hours ago. Only the daemon looks at them again.
    loaded = datetime.now(UTC) - timedelta(hours=3)
    for table in ("shop.orders", "shop.stock"):
        dq_assets.Project(tmp_path).publish(table, frame(f"SELECT TIMESTAMPTZ '{loaded}' AS seen"), now=loaded)

    with dagster_dev(tmp_path) as server:
        (message,) = server.wait_for("the alert", webhook.taken)
        assert message["title"].startswith("Failed: shop.orders")
        log = tmp_path / "dagster-dev.log"
        server.wait_for("the logged alert", lambda: "Owner: depot" in log.read_text())
        # The port was not known when the settings were written.
        page.goto(message["message"].rpartition("Dagster: ")[2].strip().replace("http://localhost:3000", server.url))
        expect(page.get_by_role("tab", name="Checks")).to_have_attribute("aria-selected", "true")
        expect(page.get_by_text("orders_on_time").filter(visible=True).first).to_be_visible()
        assert len(webhook.taken()) == 1
