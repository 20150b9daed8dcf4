"""Times what a process pays before it works: loading rules, Dagster's definitions, and the listing commands.

python benchmarks/loading.py FOLDER [rules] [patterns] [definitions] [domains] [commands]

`commands` lists the project that benchmarks/estate.py has built in FOLDER/../estate.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

TABLES, DOMAIN = 3000, "finance"
RAW_RULES = """\
table: "{table}"
tier: 2
owner: team-platform
partition_by: day
checks:
  - id: has_id
    not_null: id
    severity: block
    reason: A row with no id cannot be merged.
  - unique: id
  - not_null: "*_id"
    if_present: true
  - id: amount_non_negative
    range: {{column: amount, min: 0}}
    severity: quarantine
  - id: ids_match_amounts
    expression: id > 0 OR amount = 0
    dimension: consistency
  - row_count: {{min: 1}}
  - freshness: 26h
"""


def empty_definitions(shapes):
    """The same assets, lineage, partitions and number of checks, with nothing behind them."""
    import dagster as dg

    days = dg.DailyPartitionsDefinition(start_date="2010-01-01")
    assets, checks = [], []
    for name, parents, count in shapes:
        key = name.split(".")
        assets.append(dg.AssetSpec(key, deps=[parent.split(".") for parent in parents], partitions_def=days))
        specs = [dg.AssetCheckSpec(f"check_{number}", asset=key) for number in range(count)]
        checks.append(dg.multi_asset_check(name="__".join(key), specs=specs, can_subset=True)(lambda: None))
    return dg.Definitions(assets=assets, asset_checks=checks)


def load(root, side):
    """In a process of its own, as far as a code location goes before it serves. Prints the estate's checks."""
    if side == "empty":
        definitions = empty_definitions(json.loads((root / "shapes.json").read_text()))
    else:
        from dq_assets import build_definitions

        definitions = build_definitions(root, domains=None if side == "all" else [side])
    repository = definitions.get_repository_def()
    repository.load_all_definitions()
    print(sum(key.asset_key.path[-1].startswith("table_") for key in repository.asset_graph.asset_check_keys))


def rules_only(folder, tables, distinct=True):
    """A rule that many tables share is read once, so by default each file has SQL and a bound of its own."""
    from estate import write_rules

    root = folder / f"{'distinct' if distinct else 'shared'}-{tables}"
    if not (done := root / "written").exists():
        write_rules(root, tables)
        for number, path in enumerate(sorted(root.rglob("table_*.yaml")) if distinct else ()):
            text = path.read_text().replace("amount = 0", f"amount = {number}")
            path.write_text(text.replace("min: 0", f"min: -{number}"))
        done.touch()
    return root


def write_shapes(root, domain):
    """In a process of its own, reads every rule file, and saves the outline of one domain's tables or of all."""
    from dq_assets.project.workspace import Workspace

    shapes = [
        (table.name, [parent.table for parent in table.depends_on], len(table.rules) + 1)
        for table in Workspace(root).rulebook
        if domain in ("all", table.domain)
    ]
    (root / "shapes.json").write_text(json.dumps(shapes))


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(label, command, runs=1, cwd=None, exit_code=0):
    cpu, wall = [], []
    for _ in range(runs):
        used, began = _children_cpu(), time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=cwd)
        if done.returncode != exit_code:
            raise SystemExit(f"{label} exited with {done.returncode}")
        cpu.append(_children_cpu() - used)
        wall.append(time.perf_counter() - began)
    print(f"{label:46} {median(wall):6.2f} s {median(cpu):6.2f} s of CPU", flush=True)
    return median(cpu), done.stdout


def _against_dagster(root, domain, label, runs):
    """Times our definitions and as many empty ones. A location's first tick or step then reads every rule file."""
    script = [sys.executable, __file__, root]
    timed(f"{label}: reading every file", [*script, "--shapes", domain])
    empty, their_checks = timed(f"{label}: Dagster, empty assets", [*script, "--load", "empty"], runs)
    ours, our_checks = timed(f"{label}: build_definitions", [*script, "--load", domain], runs)
    if our_checks != their_checks:
        raise SystemExit(f"the checks differ: {int(our_checks)} against {int(their_checks)}")
    print(f"{ours / empty:.2f} times Dagster's CPU, for {int(our_checks):,} checks")


def definitions(folder):
    _against_dagster(rules_only(folder, TABLES), "all", f"{TABLES:,} tables", runs=2)


def domains(folder):
    _against_dagster(rules_only(folder, 10 * TABLES), DOMAIN, f"a twelfth of {10 * TABLES:,}", runs=1)


def rules(folder):
    script = "import sys, dq_assets; dq_assets.Project(sys.argv[1])"
    for label, distinct in (("shared rules", False), ("distinct rules", True)):
        root = rules_only(folder, TABLES, distinct)
        timed(f"Project(), {TABLES:,} tables, {label}", [sys.executable, "-c", script, root])


def patterns(folder):
    """The same rules for the same discovered tables, from one pattern and from a file for each table."""
    names, seconds, counts = [f"raw.table_{number:04}" for number in range(TABLES)], [], set()
    script = "import sys, dq_assets as dq; print(sum(len(t.rules) for t in dq.Project(sys.argv[1]).workspace.rulebook))"
    for label, tables in (("one pattern", ["raw.*"]), ("a file each", names)):
        root = folder / f"patterns-{len(tables)}"
        (root / "rules").mkdir(parents=True, exist_ok=True)
        (root / "discovered.json").write_text(json.dumps([{"name": name} for name in names]))
        for number, table in enumerate(tables):
            (root / "rules" / f"raw_{number:04}.yaml").write_text(RAW_RULES.format(table=table))
        cpu, printed = timed(f"Project(), {TABLES:,} tables, {label}", [sys.executable, "-c", script, root])
        seconds.append(cpu)
        counts.add(int(printed))
    if len(counts) > 1:
        raise SystemExit(f"the numbers of rules differ: {sorted(counts)}")
    print(f"{seconds[0] / seconds[1]:.2f} times the files' CPU, for {counts.pop():,} rules")


def commands(folder):
    if not (root := folder.parent / "estate").exists():
        raise SystemExit(f"there is no estate to list; first run: python benchmarks/estate.py {root}")
    for name in ("status", "incidents", "coverage", "report"):
        timed(f"dq {name}", [Path(sys.executable).with_name("dq"), name, "--project", root])


if __name__ == "__main__":
    place, chosen = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if chosen[:1] == ["--load"]:
        load(place, chosen[1])
    elif chosen[:1] == ["--shapes"]:
        write_shapes(place, chosen[1])
    else:
        parts = {part.__name__: part for part in (rules, patterns, definitions, domains, commands)}
        for part in chosen or parts:
            parts[part](place)
