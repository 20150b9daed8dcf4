"""Times features through Python, the command line and the dashboard, at a small size and at ten times that.

python benchmarks/features.py FOLDER [CASE...]

The figures are CPU seconds, and each answer is checked. Commands run in this process, so they leave out the start-up,
which is printed once. Each case first runs at its small size unrecorded, so that no figure includes an import.
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from lake_growth import APPEND, START, TABLE, orders, project_with
from loading import timed
from starlette.testclient import TestClient
from typer.testing import CliRunner

import dq_assets
from dq_assets.api.suggest import suggest_rules
from dq_assets.cli.main import app
from dq_assets.rules.settings.links import incident_path, table_path
from dq_assets.web.access import Access
from dq_assets.web.app import dashboard

HERE = Path()
WINDOWS = "checks:\n  - validity_windows: {key: customer, start: since, end: until, allow_gaps: false}\n"
TEMPLATE = """template: bounded
parameters: {column: column, most: number}
checks:
  - {id: "${column}_bounded", expression: "${column} <= ${most}"}
  - {id: "${column}_present", not_null: "${column}"}
"""
SODA = """checks for table_{number}:
  - row_count > {number}
  - missing_count(id) = 0
  - duplicate_count(id) = 0
  - invalid_count(state) = 0:
      valid values: [new, paid, state_{number}]
  - avg(amount) between 1 and {number}9
"""
# The CPU seconds of the current case, by what was timed and then by size.
figures: dict[str, list[float]] = defaultdict(list)


def measure(label: str, work: Callable[[], Any], expected: object) -> None:
    """Time the work, and stop unless it gives the expected answer."""
    began = time.process_time()
    answer = work()
    figures[label].append(time.process_time() - began)
    if answer != expected:
        raise SystemExit(f"{label} gave {answer}, and not {expected}")


def dq(command: str) -> Any:
    """Run a command in the current folder, and return its JSON."""
    done = CliRunner().invoke(app, [*command.split(), "--format", "json"], catch_exceptions=False)
    if done.exit_code > 1:
        raise SystemExit(f"dq {command}: {done.output}")
    return json.loads(done.stdout)


def failing_rows(*reports: dict[str, Any]) -> int:
    results = [result for report in reports for result in report["results"]]
    if errors := [result["message"] for result in results if result["status"] == "error"]:
        raise SystemExit(errors[0])
    return sum(result["failing_rows"] or 0 for result in results if result["status"] == "fail")


def check_file(label: str, rules: str, rows: duckdb.DuckDBPyRelation, failing: int) -> None:
    rows.write_parquet("rows.parquet")
    Path("rules.yaml").write_text(f"table: {TABLE}\n{rules}")
    check = partial(dq_assets.check, "rules.yaml", {TABLE: "rows.parquet"})
    measure(f"{label}: Python", lambda: failing_rows(check().to_dict()), failing)
    measure(f"{label}: dq", lambda: failing_rows(dq(f"check rules.yaml --data {TABLE}=rows.parquet")), failing)


def watch_pass(label: str, front: str, project: dq_assets.Project, failing: int) -> None:
    """Time a pass, and check the failing rows of the batch that it records."""
    known = {batch.id for batch in project.batches()}
    work = project.watch if front == "Python" else partial(dq, f"watch --project {project.workspace.root}")
    measure(f"{label}: {front}", lambda: bool(work()), True)
    found = failing_rows(*(project.report(batch.id).to_dict() for batch in project.batches() if batch.id not in known))
    if found != failing:
        raise SystemExit(f"{label} found {found} failing rows, and not {failing}")


def backfill(days: int) -> None:
    orders(0, days * 1_000, 86.4).write_parquet("rows.parquet")
    rules = APPEND + "partition_by: placed\nchecks:\n  - unique: id\n  - range: {column: amount, min: 0}\n"
    span = f"{START.date()}..{START.date() + timedelta(days=days - 1)}"
    first, second = project_with(Path("first"), rules), project_with(Path("second"), rules)
    measure("Python", lambda: len(first.publish(TABLE, "rows.parquet", span).outcomes), days)
    command = ["publish", TABLE, "rows.parquet", "--partition", span, "--project", "second"]
    measure("dq", lambda: CliRunner().invoke(app, command).exit_code, 0)
    if not len(first.read(TABLE)) == len(second.read(TABLE)) == days * 1_000:
        raise SystemExit("the backfill did not publish every row")


def groups(size: int) -> None:
    rows = orders(0, size).select("*, 'shop-' || id % 500 AS shop, if(id % 5000 = 7, -1, amount) AS paid")
    rules = (
        "checks:\n  - {range: {column: paid, min: 0}, by: shop, mostly: 0.99}\n  - {row_count: {min: 1}, by: shop}\n"
    )
    check_file("500 groups", rules, rows, size // 5000)


def why(size: int) -> None:
    project = project_with(HERE, APPEND + "partition_by: placed\nchecks:\n  - range: {column: amount, min: 0}\n")
    project.publish(TABLE, orders(0, size * 3, 86_400 / size).to_arrow_table(), now=START + timedelta(days=3))
    spoilt = orders(size * 3, size, 86_400 / size).select("* REPLACE (if(state = 'paid', -1, amount) AS amount)")
    project.catalog.load_table(TABLE).append(spoilt.to_arrow_table())
    project.watch(now := START + timedelta(days=4))
    incident = project.incidents(now=now)[0].id
    measure("Python", lambda: "mean of amount" in str(project.why(incident)), True)
    measure("dq", lambda: any(cause["figures"] for cause in dq(f"why {incident}")["causes"]), True)
    with TestClient(dashboard(project.workspace, Access()), base_url="http://localhost") as client:
        measure("the table's page", lambda: "state = " in client.get(table_path(TABLE)).text, True)
        measure("the incident's page", lambda: "mean of amount" in client.get(incident_path(incident)).text, True)


def files(count: int) -> None:
    def add(number: int, amount: str = "amount") -> None:
        (folder := Path(f"data/shop/orders/day={START.date() + timedelta(days=number // 10)}")).mkdir(
            parents=True, exist_ok=True
        )
        rows = orders(number * 1_000, 1_000).select(f"* REPLACE ({amount} AS amount)")
        rows.write_parquet(str(folder / f"{number}.parquet"))

    for number in range(count):
        add(number)
    projects = {}
    for front in ("Python", "dq"):
        projects[front] = project_with(Path(front), "checks:\n  - range: {column: amount, min: 0}\n")
        Path(front, "dq.yaml").write_text("sources:\n  lake: {type: files, path: ../data}\n")
        projects[front].workspace.open_store(create=True)
        watch_pass("first pass", front, projects[front], 0)
    add(count, "if(id % 1000 < 3, -1, amount)")
    for front, project in projects.items():
        watch_pass("one new file", front, project, 3)


def patterns(columns: int) -> None:
    values = (
        f"nullif(hash(i, {at}) % 1000, if(i = {at}, hash(i, {at}) % 1000, NULL)) AS c{at}_id" for at in range(columns)
    )
    rules = 'checks:\n  - not_null: "*_id"\n  - range: {column: "*", min: 0}\n'
    check_file("20,000 rows", rules, duckdb.sql(f"SELECT {', '.join(values)} FROM range(20000) AS t(i)"), columns)


def paths(size: int) -> None:
    legs = "list_transform(range(1 + id % 4), lambda n: {'fee': if(id % 1000 = 0, -1, amount + n), 'via': state})"
    rows = orders(0, size).select(f"id, state, {legs} AS legs")
    rules = 'checks:\n  - range: {column: "legs[].fee", min: 0}\n  - not_null: "legs[].via"\n'
    check_file("lists", rules, rows, size // 1000)
    rows = rows.select("id, CAST(to_json({'source': {'id': id, 'state': state}, 'legs': legs}) AS TEXT) AS payload")
    rules = 'checks:\n  - range: {column: "payload.legs[].fee", min: 0}\n  - not_null: payload.source.state\n'
    check_file("JSON text", rules, rows, size // 1000)


def _history(first: int, count: int) -> duckdb.DuckDBPyRelation:
    """Return five adjoining windows for each customer."""
    return duckdb.sql(f"""
        SELECT 'C-' || i // 5 AS customer, DATE '2020-01-01' + CAST(i % 5 * 30 AS INT) AS since,
            if(i % 5 < 4, since + 30, NULL) AS until
        FROM range({first}, {first + count}) AS numbers(i)
    """)


def windows(size: int) -> None:
    check_file("a whole table", WINDOWS, _history(0, size), 0)
    check_file("with one gap", WINDOWS, _history(0, size).filter("customer <> 'C-7' OR since <> '2020-01-31'"), 2)
    for front in ("Python", "dq"):
        project, rows = project_with(Path(front), APPEND + WINDOWS), _history(0, size).to_arrow_table()
        project.publish(TABLE, rows)
        project.catalog.load_table(TABLE).append(_history(size, 1_000).to_arrow_table())
        watch_pass("one new commit", front, project, 0)
        project.catalog.load_table(TABLE).delete("customer = 'C-7' AND since = '2020-01-31'")
        watch_pass("one deleted row", front, project, 2)


def templates(count: int) -> None:
    def write(number: int, most: int) -> None:
        uses = "".join(f"  - {{use: bounded, with: {{column: c{at}, most: {most + at}}}}}\n" for at in range(3))
        Path(f"rules/{number}.yaml").write_text(f"table: shop.table_{number}\nchecks:\n{uses}")

    Path("rules").mkdir()
    Path("rules/template.yaml").write_text(TEMPLATE)
    for number in range(count):
        write(number, number)
    for words in ("init -q", "add rules", "-c user.name=dq -c user.email=dq@example.com commit -qm rules"):
        subprocess.run(["git", *words.split()], check=True)
    write(0, 1)
    measure("loading: Python", lambda: len(list(dq_assets.Project().workspace.rulebook)), count)
    measure("dq rules", lambda: sum(rule["id"].endswith("_bounded") for rule in dq("rules")), count * 3)
    measure("dq rules --changed-since", lambda: len(dq("rules --changed-since HEAD")), 3)


def soda(tables: int) -> None:
    Path("checks.yml").write_text("".join(SODA.format(number=number) for number in range(tables)))
    measure("dq import", lambda: sum(one["rules"] for one in dq("import soda checks.yml")["written"]), tables * 5)


def suggest(size: int) -> None:
    personal = "'user' || id || '@example.com' AS reach, '+44 20 7946 ' || (1000 + id % 9000) AS line"
    plain = "md5(CAST(id AS TEXT)) AS token, 'Parcel ' || id % 977 || ' was left at the door of a neighbour' AS remark"
    orders(0, size).select(f"*, {personal}, {plain}").write_parquet("rows.parquet")
    measure("Python", lambda: suggest_rules("rows.parquet", None, HERE)[0].document["pii"], ["reach", "line"])
    measure("dq", lambda: dq("suggest rows.parquet")["pii"], ["reach", "line"])


def diff(size: int) -> None:
    rows = orders(0, size).select("md5(CAST(id AS TEXT)) AS ref, *")
    rows.write_parquet("old.parquet")
    rows.select("* REPLACE (amount + (id % 100 = 0)::INT AS amount)").order("ref").write_parquet("new.parquet")
    project = project_with(HERE, "")
    measure("Python", lambda: project.diff("old.parquet", "new.parquet", "ref").changed, size // 100)
    measure("dq", lambda: dq("diff old.parquet new.parquet --key ref")["changed"], size // 100)


# Each case, its small size, and what that counts.
CASES: dict[str, tuple[Callable[[int], None], int, str]] = {
    "backfill": (backfill, 3, "days"),
    "groups": (groups, 100_000, "rows"),
    "why": (why, 20_000, "rows a day"),
    "files": (files, 30, "files"),
    "patterns": (patterns, 20, "columns"),
    "paths": (paths, 30_000, "rows"),
    "windows": (windows, 40_000, "rows"),
    "templates": (templates, 50, "files"),
    "soda": (soda, 30, "tables"),
    "suggest": (suggest, 30_000, "rows"),
    "diff": (diff, 50_000, "rows"),
}


def run_case(folder: Path, name: str) -> None:
    case, small, unit = CASES[name]
    figures.clear()
    for number, size in enumerate((small, small, small * 10)):
        shutil.rmtree(place := folder / f"features-{name}-{number}", ignore_errors=True)
        place.mkdir(parents=True)
        os.chdir(place)
        case(size)
        os.chdir(folder)
        shutil.rmtree(place)
    print(f"{name}: {small:,} and {small * 10:,} {unit}")
    for label, (_, first, second) in figures.items():
        print(f"  {label:36} {first:6.2f} {second:6.2f} s of CPU {second / first:5.1f} times", flush=True)


def main(folder: Path, asked: list[str]) -> None:
    (empty := folder / "features-start-up").mkdir(parents=True, exist_ok=True)
    project_with(empty, "")
    timed("start-up, as dq rules of one table", [Path(sys.executable).with_name("dq"), "rules"], cwd=empty)
    for name in asked or CASES:
        run_case(folder, name)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # with no channels, every alert is logged
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
