"""Times the 30 checks on a local Trino and a local Spark: ours, a query per check, and Soda. Stops if findings differ.

python benchmarks/clusters.py FOLDER [SCALE [trino|spark]]
"""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq
import yaml
from checking import PEERS, output_of, peer_python, require_same
from datasets import MAKERS, Dataset, dataset, tpch
from peers.clients import SCHEMA
from pyiceberg.catalog.sql import SqlCatalog

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.services.trino import trino_server

REPEATS = 3
OURS, SODA = PEERS / "run_cluster.py", PEERS / "run_soda_cluster.py"


def _compare(engine: str, runners: dict[str, list[Any]], data: Dataset, *, shown: bool = True) -> None:
    ours = None
    for name, command in runners.items():
        output = output_of([*command, str(REPEATS if shown else 0), *map("=".join, data.files.items())])
        run = json.loads(output.splitlines()[-1])
        ours = ours or run
        require_same(ours["findings"], run["findings"], name)
        if shown:
            times = f"{run['seconds']:8.2f} s {run['seconds'] / ours['seconds']:5.1f}x"
            print(f"{engine:6} {name:18} {len(run['findings']):3} checks {times}", flush=True)


def _lake_project(folder: Path, data: Dataset, server: Any) -> Path:
    """Loads the rows into Iceberg tables, and gives the rule file of a project over them."""
    settings = {"uri": server.catalog_uri, "warehouse": server.warehouse}
    catalog = SqlCatalog("lake", **settings)
    catalog.create_namespace_if_not_exists(SCHEMA)
    for name, path in data.files.items():
        if catalog.table_exists((SCHEMA, name)):
            catalog.drop_table((SCHEMA, name))
        rows = pq.read_table(path)
        # Optional columns, or Trino would know the answer to each not_null.
        rows = rows.from_arrays(rows.columns, rows.column_names)
        catalog.create_table((SCHEMA, name), rows.schema).append(rows)
    source = {"catalog": settings, "engine": "trino", "trino": server.options}
    (folder / "dq.yaml").write_text(yaml.safe_dump({"sources": {"lake": source}}))
    rules = folder / "lineitem.yaml"
    rules.write_text(data.rules.read_text().replace("table: ", f"table: {SCHEMA}."))
    return rules


def on_trino(root: Path, data: Dataset) -> None:
    soda = peer_python("soda-trino", root)
    with TemporaryDirectory() as folder, trino_server(Path(folder), optimized=True) as server:
        os.environ["BENCH_TRINO_PORT"] = str(server.port)
        runners = {
            "ours": [sys.executable, OURS, "trino", _lake_project(Path(folder), data, server)],
            "a query per check": [sys.executable, OURS, "trino-each", data.rules],
            "soda": [soda, SODA, "trino", shutil.copy(data.rules, folder)],
        }
        _compare("trino", runners, data, shown=False)  # or the first would warm the server for the others
        _compare("trino", runners, data)


def on_spark(root: Path, data: Dataset) -> None:
    """Each runner starts a JVM of its own."""
    with TemporaryDirectory() as folder:
        runners = {
            "ours": [sys.executable, OURS, "spark", data.rules],
            "ours, DataFrames": [sys.executable, OURS, "spark-frames", data.rules],
            "a query per check": [sys.executable, OURS, "spark-each", data.rules],
            "soda": [peer_python("soda-sparkdf", root), SODA, "spark", shutil.copy(data.rules, folder)],
        }
        _compare("spark", runners, data)


if __name__ == "__main__":
    work, scale = Path(sys.argv[1]).resolve(), float(sys.argv[2]) if sys.argv[2:] else 1
    chosen = "lineitem" if scale == 1 else f"lineitem-{scale:g}"
    MAKERS.setdefault(chosen, partial(tpch, scale=scale))
    for engine in sys.argv[3:] or ["trino", "spark"]:
        {"trino": on_trino, "spark": on_spark}[engine](work, dataset(chosen, work))
