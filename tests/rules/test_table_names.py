"""The one name that a table goes by, however it is written."""

import pytest

from dq_assets.rules.settings.project import Settings


@pytest.mark.parametrize(
    ("source", "schema"),
    [
        ({"type": "postgres", "url": "postgresql://db/shop"}, "public"),
        ({"type": "trino", "trino": {"url": "http://localhost", "catalog": "lake"}}, "default"),
        ({"type": "spark"}, "default"),
        ({"type": "duckdb", "path": "lake.duckdb"}, "main"),
    ],
)
def test_a_table_of_the_default_schema_has_one_name(source, schema):
    settings = Settings.model_validate({"sources": {"db": source, "other": source | {"exclude": ["x"]}}})
    assert len(set(map(settings.key_of, ["x", "db.X", f"{schema.upper()}.x", f"db.{schema}.x"]))) == 1
    assert settings.key_of("other.x") == settings.key_of(f"other.{schema}.x") != settings.key_of("x")
    assert (settings.includes(f"other.{schema}.x"), settings.includes("other.sales.x")) == (False, True)
    assert settings.canonical("other.*") == "other.*"
