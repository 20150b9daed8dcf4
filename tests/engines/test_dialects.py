"""Our SQL is neutral, and a dialect refuses what it cannot translate."""

import re
from datetime import UTC
from pathlib import Path

import pytest
from sqlglot.errors import UnsupportedError

import dq_assets
from dq_assets.engines.postgres import dialect as postgres
from dq_assets.engines.snowflake import dialect as snowflake
from dq_assets.engines.spark import dialect as spark
from dq_assets.engines.trino import dialect as trino
from dq_assets.model import sql
from dq_assets.model.queries.user_sql import parse_sql

TRANSLATE = {
    "trino": lambda query: trino.render(trino.Translation([], UTC).of(query)),
    "postgres": lambda query: postgres.Translation([], UTC).of(query).sql("postgres"),
    "snowflake": lambda query: snowflake.Translation([], UTC).of(query).sql("snowflake"),
    "spark": spark.to_spark,
}
# The code whose queries only the embedded DuckDB runs.
ON_DUCKDB = ("tables/files/", "tables/duckdb_file/", "diffs/", "backfills/keyless.py", "audit/marks/")
ON_DUCKDB += ("audit/profiling/personal.py",)
ON_DUCKDB += tuple(f"audit/shortcuts/{name}.py" for name in ("bitmaps", "hashes", "lookups"))


def test_code_for_every_engine_calls_only_portable_functions():
    package = Path(dq_assets.__file__).parent
    texts = {path.relative_to(package).as_posix(): path.read_text(encoding="utf-8") for path in package.rglob("*.py")}
    called = {
        (name, function)
        for name, text in texts.items()
        for function in re.findall(r'sql\.call\(\s*"(\w+)"', text)
        if not name.startswith(ON_DUCKDB)
    }
    assert {pair for pair in called if pair[1] not in sql.PORTABLE_FUNCTIONS | sql.MAP_FUNCTIONS} == set()
    assert called


def test_every_dialect_has_the_portable_functions():
    for functions in (trino.Translation.functions, spark.FUNCTIONS):
        assert set(functions) >= sql.PORTABLE_FUNCTIONS | sql.MAP_FUNCTIONS
    for functions in (postgres.Translation.functions, snowflake.Translation.functions):
        assert set(functions) >= sql.PORTABLE_FUNCTIONS


@pytest.mark.parametrize("engine", TRANSLATE)
def test_an_unknown_function_reaches_only_the_engine_that_it_was_written_for(engine):
    def translated(dialect):
        return TRANSLATE[engine](parse_sql("SELECT its_own(a) FROM t", query=True, dialect=dialect).tree)

    assert "ITS_OWN(a)" in translated(engine)
    for other in {"duckdb", *TRANSLATE} - {engine}:
        with pytest.raises(UnsupportedError, match=r"its_own\(\) has no translation"):
            translated(other)


@pytest.mark.parametrize("text", ["b - to_microseconds(1)", "epoch_ns(b)"])
def test_trino_does_not_guess_what_a_function_means(text):
    with pytest.raises(UnsupportedError, match="has no translation"):
        TRANSLATE["trino"](parse_sql(f"SELECT {text} FROM t", query=True).tree)


def test_postgres_functions_that_reach_outside_the_tables_are_refused():
    for call in ("pg_read_file('x')", "set_config('row_security', 'on', true)", "query_to_xml('', true, true, '')"):
        with pytest.raises(ValueError, match="reaches outside"):
            parse_sql(f"SELECT {call}", query=True, dialect="postgres")
