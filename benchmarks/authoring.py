"""Times the commands that rule authors run, at a usual size and at ten times that.

python benchmarks/authoring.py FOLDER [CASE ...]
"""

import json
import random
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from estate import write_rules
from loading import timed

from dq_assets import Project

EXAMPLES = """table: shop.table_{number}
checks:
  - range: {{column: amount, min: {number}}}
    examples: {{pass: [{{amount: {number}}}], fail: [{{amount: -1}}]}}
"""


def _lake(root, tables):
    (root / "rules").mkdir(exist_ok=True)
    catalog = Project(root).catalog
    catalog.create_namespace("shop")
    for number in range(tables):
        catalog.create_table(f"shop.table_{number}", pa.schema({"id": pa.int64(), "amount": pa.float64()}))


def _with_examples(root, tables):
    (root / "rules").mkdir(exist_ok=True)
    for number in range(tables):
        (root / "rules" / f"table_{number}.yaml").write_text(EXAMPLES.format(number=number))


def _with_unknown_parents(root, tables):
    (root / "rules").mkdir()
    for number in range(tables):
        (root / "rules" / f"{number}.yaml").write_text(f"table: shop.table_{number}\ndepends_on: raw.feed_{number}\n")


def _lake_with_rules(root, tables):
    _lake(root, tables)
    _with_examples(root, tables)


def _dbt_models(root, models):
    parent = {"relationships": {"to": "ref('model_0')", "field": "id"}}
    columns = [{"name": "id", "tests": ["unique", "not_null"]}, {"name": "parent", "tests": [parent]}]
    listed = [{"name": f"model_{number}", "columns": columns} for number in range(models)]
    (root / "schema.yml").write_text(json.dumps({"version": 2, "models": listed}, indent=1))


def _gx_suite(root, expectations):
    listed = [
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": f"c{number}", "min_value": number}}
        for number in range(expectations)
    ]
    (root / "suite.json").write_text(json.dumps({"name": "orders", "expectations": listed}, indent=1))


def _contracts(root, columns):
    for name, version, required in (("old", "1.0.0", True), ("new", "2.0.0", False)):
        listed = [{"name": f"c{number}", "logicalType": "integer", "required": required} for number in range(columns)]
        head = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "orders", "version": version, "status": "active"}
        (root / f"{name}.yaml").write_text(json.dumps(head | {"schema": [{"name": "orders", "properties": listed}]}))


def _data(root, rows, columns):
    chance = random.Random(0)
    numbers = [chance.randrange(1000) for _ in range(rows)]
    kinds = [pa.array(range(rows)), pa.array(numbers), pa.array([f"kind-{number % 7}" for number in numbers])]
    pq.write_table(pa.table({f"c{number}": kinds[number % 3] for number in range(columns)}), root / "orders.parquet")


# What is built, its usual size, and the command.
CASES = {
    "lint-tables": (_with_examples, 300, "lint --offline"),
    "lint-unknown-parents": (_with_unknown_parents, 100, "lint --offline"),
    "lint-lake-tables": (_lake_with_rules, 50, "lint"),
    "test-rules": (_with_examples, 30, "test"),
    "import-dbt-models": (_dbt_models, 200, "import schema.yml --force"),
    "import-gx-expectations": (_gx_suite, 200, "import suite.json --force"),
    "contract-columns": (_contracts, 200, "contract diff old.yaml new.yaml"),
    "suggest-rows": (lambda root, rows: _data(root, rows, 12), 100_000, "suggest orders.parquet"),
    "suggest-columns": (lambda root, columns: _data(root, 5000, columns), 50, "suggest orders.parquet"),
    "discover-tables": (_lake, 50, "discover"),
    "schema-tables": (write_rules, 300, "schema"),
}


def measure(folder, case):
    make, usual, command = CASES[case]
    for size in (usual, 10 * usual):
        root = folder / f"{case}-{size}"
        if not root.exists():
            root.mkdir(parents=True)
            make(root, size)
        dq = [Path(sys.executable).with_name("dq"), *command.split()]
        timed(f"{case} {size:,}", dq, runs=1, cwd=root, exit_code=int("unknown" in case))


if __name__ == "__main__":
    for chosen in sys.argv[2:] or CASES:
        measure(Path(sys.argv[1]).resolve(), chosen)
