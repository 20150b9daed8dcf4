import json
import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 300
CARD = 4111111111111111


def one(value, usual):
    """Return a column in which a single row in the middle has the value."""
    return [usual] * 150 + [value] + [usual] * (ROWS - 151)


def drawn(make):
    rng = random.Random(1)
    return [make(rng) for _ in range(ROWS)]


PERSONAL = {
    "status": ["open", "paid", "ann@example.org"] * 100,
    "channel": ["web", "app", "+44 20 7946 0958"] * 100,
    "source": ["web", "app", "DE89370400440532013000"] * 100,
    "note": one("write to zoë@example.org.", "fine"),
    "memo": one("card 4111-1111-1111-1111, thanks", "fine"),
    "remark": one("call (212) 555-0142", "fine"),
    "detail": one("pay GB82 WEST 1234 5698 7654 32 today", "fine"),
    "code": one("536-90-4399", "A"),
    "as_integer": one(CARD, 7),
    "as_float": one(float(CARD), 0.5),
    "as_decimal": one(Decimal(CARD) + Decimal("0.00"), Decimal("1.50")),
    "tags": one(["x", "ann@example.org"], ["x"]),
    "legs": one([{"to": "+12125550142"}], []),
    "payload": one('{"to":"ann@example.org"}', "{}"),
    "homePhone": drawn(lambda rng: rng.randrange(10**9, 10**10)),
    "account_no": drawn(lambda rng: rng.randrange(10**7, 10**8)),
    "email_address": pa.nulls(ROWS, pa.string()),
    "first_name": ["ann", "bob"] * 150,
    "date_of_birth": [date(1990, 1, 1)] * ROWS,
}
ORDINARY = {
    "email_sent": [True, False] * 150,
    "has_email": ["maybe not", "surely"] * 150,
    "last_email": [date(2020, 1, 1)] * ROWS,
    "emails": range(10**6, 10**6 + ROWS),
    "account_type": ["current", "savings"] * 150,
    "account_id": range(10**7, 10**7 + ROWS),
    "phone_model": ["A1234567", "B"] * 150,
    "mobile": ["yes", "no"] * 150,
    "credit_card": ["visa", "amex"] * 150,
    "product_name": ["pen", "ink"] * 150,
    "long_id": drawn(lambda rng: rng.randrange(4 * 10**15, 5 * 10**15)),
    "serial": [str(CARD + n) for n in range(ROWS)],
    "micros": drawn(lambda rng: 1_700_000_000_000_000 + rng.randrange(10**13)),
    "ratio": drawn(lambda rng: str(rng.random())),
    "change": drawn(lambda rng: f"+{rng.uniform(0, 10**7):.2f}"),
    "stamp": drawn(lambda rng: f"2024-01-{rng.randrange(10, 28)} 10:00:00+01:00"),
    "guid": drawn(lambda rng: f"{rng.getrandbits(32):08x}-4111-1111-1111-111111111111"),
    "host": drawn(lambda rng: f"10.200.{rng.randrange(100, 255)}.100"),
    "icon": ["logo@2x.png", "lib@1.2.beta"] * 150,
}


@pytest.fixture
def suggest(dq, tmp_path):
    def run(columns):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet")
        code, out, error = dq("suggest", "t.parquet", "--format", "json")
        assert code == 0, error
        return json.loads(out)

    return run


def test_personal_columns_are_listed_and_no_value_is_written(suggest):
    contact = one({"kind": "a", "way": {"to": "ann@example.org"}}, {"kind": "b", "way": None})
    drafted = suggest({**PERSONAL, "contact": contact})
    assert drafted["pii"] == [*PERSONAL, "contact.way.to"]
    assert drafted.keys() == {"table", "pii", "checks"}
    assert not any(part in json.dumps(drafted) for part in ("example", "4111", "7946", "DE89", "0142", "bob", "1990"))


def test_ordinary_columns_are_not_listed(suggest):
    assert "pii" not in suggest(ORDINARY)


def test_a_label_with_many_digits_is_not_unmasked(suggest):
    drafted = suggest({"channel": ["web", "2125550142"] * 150, "status": ["open", "paid"] * 150})
    assert drafted["unmasked"] == ["status"]


def test_columns_that_are_already_under_pii_stay_there(suggest, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/t.yaml").write_text("table: t\npii: [plan, NOTE]")
    assert suggest({"plan": ["a"] * ROWS, "note": PERSONAL["note"], "memo": PERSONAL["memo"]})["pii"] == [
        "plan",
        "NOTE",
        "memo",
    ]
