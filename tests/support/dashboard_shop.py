"""A small project with a month of history, a volume drop, a held batch and hostile text wherever text can go."""

import json
from datetime import UTC, datetime, time, timedelta

import dq_assets
from tests.support.frames import frame
from tests.support.lake import create

ORDERS = "shop.orders"
HOSTILE = "<img src=x onerror=alert(1)>\"'&{{7+7}}"
HOSTILE_TABLE = f"evil.a{HOSTILE}?#%"
HOSTILE_VALUE = "</pre></svg><script>alert(1)</script>"
TODAY = datetime.now(UTC).date()
TABLES = [
    {
        "table": ORDERS,
        "owner": "team-shop",
        "partition_by": "day",
        "checks": [{"row_count_anomaly": {}, "severity": "high"}, {"freshness": {"column": "day", "max_delay": "3d"}}],
    },
    {"table": "shop.revenue", "depends_on": [ORDERS], "consumers": ["exec-dashboard"], "tier": 1},
    {
        "table": HOSTILE_TABLE,
        "tier": 1,
        "owner": HOSTILE,
        "description": HOSTILE,
        "runbook": "javascript:alert(1)",
        "consumers": [HOSTILE],
        "unmasked": ["word"],
        "checks": [{"accepted_values": {"column": "word", "values": [HOSTILE]}, "reason": HOSTILE}],
    },
]


def day(back):
    return TODAY - timedelta(days=back)


def orders(first, last, rows=1000):
    return frame(
        f"SELECT DATE '{TODAY}' - n::INT AS day, 1 AS items FROM range({last}, {first + 1}) AS days(n), range({rows})"
    )


def make_shop(root):
    (root / "rules").mkdir()
    for number, table in enumerate(TABLES):
        (root / "rules" / f"{number}.yaml").write_text(json.dumps(table))
    project = dq_assets.Project(root)
    create(project, ORDERS, orders(30, 4), "day")
    for back, rows in ((3, 1010), (2, 990), (1, 41)):
        project.publish(ORDERS, orders(back, back, rows), day(back), now=datetime.combine(day(back - 1), time(), UTC))
    project.publish(HOSTILE_TABLE, frame(f"SELECT '{HOSTILE_VALUE}' AS word"))
    return project


def incident_of(project, table):
    since = datetime.now(UTC) - timedelta(days=30)
    return next(one for one in project.incidents(since) if one.table == table)
