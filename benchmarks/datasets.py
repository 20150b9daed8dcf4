"""The tables that checking is timed on, each with its rules. They are generated once, from fixed seeds."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import yaml

LINEITEM_RULES = Path(__file__).with_name("lineitem.yaml")


@dataclass(frozen=True)
class Dataset:
    rules: Path
    files: dict[str, str]


def tpch(folder: Path, scale: float) -> None:
    tool = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([tool, "parquet", "-s", str(scale), "--tables", "lineitem,orders", "-o", folder], check=True)
    shutil.copy(LINEITEM_RULES, folder / "rules.yaml")


def _write(folder: Path, checks: list[dict[str, Any]], **queries: str) -> None:
    with duckdb.connect() as connection:
        # Draws from one number with different salts depend on each other. Hashing it first makes them independent.
        connection.execute("CREATE MACRO draw(i, salt, n) AS CAST(hash(i, salt) % n AS BIGINT)")
        connection.execute("CREATE MACRO gappy(i, salt, value) AS CASE WHEN draw(i, salt, 10) > 0 THEN value END")
        connection.execute("CREATE MACRO rare(i, salt) AS CAST(draw(i, salt, 100000) = 0 AS BIGINT)")
        for name, query in queries.items():
            connection.sql(query).write_parquet(str(folder / f"{name}.parquet"))
    (folder / "rules.yaml").write_text(yaml.safe_dump({"table": next(iter(queries)), "checks": checks}))


def _shuffled(folder: Path) -> None:
    tpch(folder, 1)
    for path in folder.glob("*.parquet"):
        with duckdb.connect() as connection:
            connection.read_parquet(str(path)).order("hash(*COLUMNS(*))").write_parquet(f"{path}.new")
        Path(f"{path}.new").replace(path)


def _events(folder: Path, *, spoilt: int = 0, rows: int = 4_000_000) -> None:
    """UUID and text keys, doubles and NULLs. One row in `spoilt` breaks each rule."""
    bad = f"draw(i, 'bad', {spoilt}) = 0" if spoilt else "false"
    events = f"""
        SELECT CAST(CAST(md5(CAST(if({bad}, i // 7, i) AS TEXT)) AS UUID) AS TEXT) AS id,
            'user-' || md5(CAST(draw(i, 1, 400000) + if({bad}, 400000, 0) AS TEXT))[:12] AS user_id,
            gappy(i, 2, 'p' || draw(i, 3, 900000) || if({bad}, '', '@example.com')) AS email,
            gappy(i, 4, if({bad}, 'other', ['view', 'click', 'buy', 'refund'][draw(i, 5, 4) + 1])) AS kind,
            gappy(i, 6, draw(i, 7, 10000000) / 997 * if({bad}, -1, 1)) AS amount,
            draw(i, 8, 1000003) / 1000003 AS score,
            TIMESTAMP '2026-01-01' + to_seconds(draw(i, 9, 30000000)) AS began,
            began + to_seconds(draw(i, 10, 600) * if({bad}, -1, 1)) AS ended,
            gappy(i, 11, repeat(md5(CAST(i AS TEXT))[:9] || 'é', 1 + draw(i, 12, 4) + if({bad}, 5, 0))) AS note
        FROM range({rows}) AS numbers(i)
    """
    checks = [
        *({"not_null": name} for name in ("id", "user_id", "score", "began", "ended", "kind")),
        {"unique": "id"},
        {"references": {"column": "user_id", "table": "users", "to": "id"}},
        {"matches": {"column": "email", "regex": "[^@ ]+@[^@ ]+"}},
        {"accepted_values": {"column": "kind", "values": ["view", "click", "buy", "refund"]}},
        {"range": {"column": "amount", "min": 0, "max": 20000}},
        {"range": {"column": "score", "min": 0, "max": 1}},
        {"length": {"column": "note", "max": 50}},
        {"expression": "began <= ended"},
        {"aggregate": {"metric": "AVG(amount)", "min": 0}},
        {"row_count": {"min": 1}},
    ]
    users = "SELECT 'user-' || md5(CAST(i AS TEXT))[:12] AS id FROM range(400000) AS numbers(i)"
    _write(folder, checks, events=events, users=users)


def _wide(folder: Path) -> None:
    kinds = [
        ("draw(i, {}, 1000)", "range", {"min": 0, "max": 999}),
        ("draw(i, {}, 100000) / 7", "range", {"min": 0, "max": 20000}),
        ("['a', 'b', 'c'][draw(i, {}, 3) + 1]", "accepted_values", {"values": ["a", "b", "c"]}),
        ("'t' || draw(i, {}, 100000)", "length", {"max": 8}),
    ]
    columns, checks = [], []
    for number in range(500):
        value, kind, options = kinds[number % len(kinds)]
        columns.append(f"{value.format(number)} AS c{number}")
        checks += [{"not_null": f"c{number}"}, {kind: {"column": f"c{number}", **options}}]
    _write(folder, checks, wide=f"SELECT {', '.join(columns)} FROM range(200000) AS numbers(i)")


def _small_files(folder: Path) -> None:
    _events(folder, rows=1_000_000)
    _split(folder / "events.parquet", 5_000)


def _split(whole: Path, files: int, compression: str = "snappy") -> None:
    """Replaces a file by a folder of the same name."""
    import pyarrow.parquet as pq

    rows = pq.read_table(whole)
    whole.unlink()
    whole.mkdir()
    size = -(-len(rows) // files)
    for number in range(files):
        pq.write_table(rows.slice(number * size, size), whole / f"{number}.parquet", compression=compression)


def _orders(folder: Path) -> None:
    """A key of a tenant and a sparse number, in 24 compressed files. Each rule has a few faults of its own."""
    orders = """
        SELECT 'tenant-' || draw(i - rare(i, 1), 2, 300) AS tenant, draw(i - rare(i, 1), 3, 1::BIGINT << 62) AS number,
            draw(draw(i, 4, 250000) + 250000 * rare(i, 5), 6, 1::BIGINT << 62) AS customer,
            'SKU-' || lpad(CAST(draw(i, 7, 800) AS TEXT), 5, if(rare(i, 8) = 1, 'x', '0')) AS sku,
            if(rare(i, 9) = 1, 'lost', ['new', 'paid', 'sent', 'back'][draw(i, 10, 4) + 1]) AS status,
            CAST(draw(i, 11, 500000) / 100 - 9000 * rare(i, 12) AS DECIMAL(12, 2)) AS total,
            CASE WHEN rare(i, 13) = 0 THEN DATE '2026-01-01' + CAST(i // 20000 AS INTEGER) END AS ordered_on,
            gappy(i, 14, ordered_on + CAST(draw(i, 15, 9) - 10 * rare(i, 16) AS INTEGER)) AS sent_on
        FROM range(5000000) AS numbers(i)
    """
    checks = [
        *({"not_null": name} for name in ("tenant", "number", "customer", "status", "ordered_on")),
        {"unique": ["tenant", "number"]},
        {"references": {"column": "customer", "table": "customers", "to": "id"}},
        {"matches": {"column": "sku", "regex": "SKU-[0-9]{5}"}},
        {"accepted_values": {"column": "status", "values": ["new", "paid", "sent", "back"]}},
        {"range": {"column": "total", "min": 0, "max": 5000}},
        {"expression": "ordered_on <= sent_on"},
        {"aggregate": {"metric": "SUM(total)", "min": 0}},
        {"row_count": {"min": 1}},
    ]
    customers = "SELECT draw(i, 6, 1::BIGINT << 62) AS id FROM range(250000) AS numbers(i)"
    _write(folder, checks, orders=orders, customers=customers)
    _split(folder / "orders.parquet", 24, compression="zstd")


def _readings(folder: Path) -> None:
    """Forty columns of doubles with NULLs, codes and free text, with no key. Two rules fail."""
    columns, checks = ["'device-' || draw(i, 0, 5000) AS device"], [{"not_null": "device"}]
    for number in range(30):
        spike = "+ 500 * rare(i, 99)" if number == 7 else ""
        columns.append(f"gappy(i, {number}, draw(i, {100 + number}, 100000) / 1000 {spike}) AS m{number}")
        checks.append({"range": {"column": f"m{number}", "min": 0, "max": 100}})
    states = ["ok", "warm", "hot"]
    for number in range(8):
        columns.append(f"{states}[draw(i, {200 + number}, 3) + 1] AS s{number}")
        checks += [{"not_null": f"s{number}"}, {"accepted_values": {"column": f"s{number}", "values": states}}]
    columns.append("repeat('sensor ' || draw(i, 300, 1000000) || ' ', 1 + 9 * rare(i, 301)) AS remark")
    checks.append({"length": {"column": "remark", "max": 40}})
    _write(folder, checks, readings=f"SELECT {', '.join(columns)} FROM range(1500000) AS numbers(i)")


def _visits(folder: Path) -> None:
    """Page views with a hexadecimal key and long addresses, in 8 files. Three rules have a few faults each."""
    visits = """
        SELECT md5(CAST(i - rare(hash(i, 1), 0) AS TEXT))[:20] AS visit,
            'site-' || (draw(hash(i, 2), 0, 2000) + 2000 * rare(hash(i, 3), 0)) AS site,
            if(rare(hash(i, 4), 0) = 1, 'file:/', 'https://') || site || '.example/' || md5(visit) AS address,
            gappy(hash(i, 5), 0, ['phone', 'tablet', 'desktop'][draw(hash(i, 6), 0, 3) + 1]) AS device,
            CAST([200, 200, 200, 301, 404, 500][draw(hash(i, 7), 0, 6) + 1] AS INTEGER) AS status,
            CAST(draw(hash(i, 8), 0, 30000) AS INTEGER) AS milliseconds,
            TIMESTAMP '2026-06-01' + to_milliseconds(i * 25) AS seen_at
        FROM range(3000000) AS numbers(i)
    """
    checks = [
        *({"not_null": name} for name in ("visit", "site", "address", "status", "seen_at")),
        {"unique": "visit"},
        {"references": {"column": "site", "table": "sites", "to": "id"}},
        {"matches": {"column": "address", "regex": "https://.+"}},
        {"length": {"column": "address", "max": 200}},
        {"accepted_values": {"column": "device", "values": ["phone", "tablet", "desktop"]}},
        {"range": {"column": "status", "min": 100, "max": 599}},
        {"range": {"column": "milliseconds", "min": 0, "max": 60000}},
        {"row_count": {"min": 1}},
    ]
    _write(folder, checks, visits=visits, sites="SELECT 'site-' || i AS id FROM range(2000) AS numbers(i)")
    _split(folder / "visits.parquet", 8)


def _ledger(folder: Path) -> None:
    """Postings with a growing key that has gaps, decimals and codes. One load has the wrong sign."""
    postings = """
        SELECT 3 * i + draw(hash(i, 1), 0, 3) AS posting, draw(hash(i, 2), 0, 600000) AS account,
            ['EUR', 'USD', 'GBP', 'JPY', 'CHF'][draw(hash(i, 3), 0, 5) + 1] AS currency,
            'CC' || lpad(CAST(draw(hash(i, 4), 0, 400) AS TEXT), 4, '0') AS cost_centre,
            CAST(draw(hash(i, 5), 0, 9000000) / if(i // 5000 = 1234, -100, 100) AS DECIMAL(14, 2)) AS gross,
            CAST(abs(gross) * 0.81 AS DECIMAL(14, 2)) AS net,
            DATE '2025-01-01' + CAST(i // 15000 AS INTEGER) AS booked_on,
            booked_on + CAST(draw(hash(i, 6), 0, 4) AS INTEGER) AS settled_on
        FROM range(10000000) AS numbers(i)
    """
    checks = [
        *({"not_null": name} for name in ("posting", "account", "currency", "gross", "net", "booked_on")),
        {"unique": "posting"},
        {"references": {"column": "account", "table": "accounts", "to": "id"}},
        {"accepted_values": {"column": "currency", "values": ["EUR", "USD", "GBP", "JPY", "CHF"]}},
        {"matches": {"column": "cost_centre", "regex": "CC[0-9]{4}"}},
        {"range": {"column": "gross", "min": 0, "max": 100000}},
        {"range": {"column": "net", "min": 0, "max": 100000}},
        {"expression": "booked_on <= settled_on"},
        {"aggregate": {"metric": "SUM(gross)", "min": 0}},
        {"row_count": {"min": 1}},
    ]
    _write(folder, checks, postings=postings, accounts="SELECT i AS id FROM range(600000) AS numbers(i)")


MAKERS: dict[str, Callable[[Path], None]] = {
    "lineitem": partial(tpch, scale=1),
    "lineitem-small": partial(tpch, scale=0.002),
    "lineitem-60m": partial(tpch, scale=10),
    "shuffled": _shuffled,
    "text-keys": _events,
    "few-failures": partial(_events, spoilt=20_000),
    "many-failures": partial(_events, spoilt=4),
    "500-columns": _wide,
    "5000-files": _small_files,
    "orders": _orders,
    "readings": _readings,
    "visits": _visits,
    "ledger": _ledger,
}


def dataset(name: str, root: Path) -> Dataset:
    folder = root / name
    if not folder.exists():
        unfinished = root / f"{name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        with ProcessPoolExecutor(1) as apart:  # or each runner would inherit this process's peak memory
            apart.submit(MAKERS[name], unfinished).result()
        unfinished.rename(folder)
    files = {path.stem: str(path / "*.parquet" if path.is_dir() else path) for path in folder.glob("*.parquet")}
    return Dataset(folder / "rules.yaml", files)
