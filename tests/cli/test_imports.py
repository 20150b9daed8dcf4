"""Most of a short command's time goes to imports, so each must leave out what it does not use."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COMMAND = """
import sys
from dq_assets.cli.main import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""
OPTIONAL = {"dagster", "holidays", "pycountry", "httpx", "apprise", "pyspark", "trino", "deltalake", "starlette"}
OTHER_FORMATS = {f"dq_assets.rules.{name}" for name in ("gx", "importers", "contracts.odcs", "contracts.short")}
NEVER = OPTIONAL | OTHER_FORMATS
LAKE = {"pyiceberg", "pandas", "alembic", "rich", "pyarrow.compute"}


def imported(folder, script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "fees.yaml").write_text("table: shop.fees\nchecks:\n- unique: id\n- expression: id > 0\n")
    (tmp_path / "fees.csv").write_text("id,day\n1,2026-05-04\n")
    pq.write_table(pa.table({"id": [1]}), tmp_path / "fees.parquet")
    return tmp_path


def test_the_package_and_the_help_load_no_library_for_data(folder):
    heavy = NEVER | LAKE | {"pyarrow", "duckdb", "sqlglot", "sqlalchemy", "pydantic"}
    assert not heavy & imported(folder, "import sys, dq_assets; print(*sys.modules, file=sys.stderr)")
    assert not (heavy - {"pydantic"}) & imported(folder, COMMAND, "--help")


@pytest.mark.parametrize("file", ["fees.csv", "fees.parquet"])
def test_checking_a_file_loads_neither_the_lake_nor_the_store(folder, file):
    loaded = imported(folder, COMMAND, "check", "rules", f"--data=shop.fees={file}")
    assert "duckdb" in loaded
    assert not (NEVER | LAKE | {"sqlalchemy", "dq_assets.model.records.incident"}) & loaded
    assert ("dq_assets.tables.files.csv_files" in loaded) == file.endswith(".csv")


def test_commands_on_a_project_load_only_what_it_uses(folder):
    assert not NEVER & imported(folder, COMMAND, "publish", "shop.fees", "fees.csv")
    assert not NEVER & imported(folder, COMMAND, "watch")
    assert not (NEVER | LAKE | {"duckdb"}) & imported(folder, COMMAND, "status")
