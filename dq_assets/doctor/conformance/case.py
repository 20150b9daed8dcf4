"""Loads the cases: small tables, a rule file, and the results that it must give on every engine."""

from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import yaml
from pydantic import BaseModel

CASES_FOLDER = Path(__file__).with_name("cases")


class Case(BaseModel, frozen=True, extra="forbid"):
    name: str
    # DuckDB's query for each table's rows.
    tables: dict[str, str]
    rules: str
    # Other files to put beside the rule file.
    files: dict[str, str] = {}
    now: datetime | None = None
    partition: date | None = None
    # The fields of `Capabilities` without which an engine skips the case.
    needs: tuple[str, ...] = ()
    # If given, the engines besides DuckDB that must run it. Any other may refuse a rule by name instead.
    runs_on: tuple[str, ...] | None = None
    # For each rule, some fields of its result.
    expect: list[dict[str, Any]] = []
    # Texts that the report must hold, and must not.
    shown: tuple[str, ...] = ()
    never_shown: tuple[str, ...] = ()
    # Parts of the message with which the rule file must be refused.
    refused: tuple[str, ...] = ()

    def rows(self) -> dict[str, pa.Table]:
        return {name: self.query(name).to_arrow_table() for name in self.tables}

    def query(self, table: str) -> duckdb.DuckDBPyRelation:
        relation = duckdb.sql(self.tables[table])
        assert relation is not None
        return relation


@cache
def load_cases() -> tuple[Case, ...]:
    """Return all cases, each with its file's name before its own."""
    return tuple(
        Case.model_validate(written | {"name": f"{path.stem}: {written['name']}"})
        for path in sorted(CASES_FOLDER.glob("*.yaml"))
        for written in yaml.load(path.read_bytes(), yaml.CSafeLoader)
    )


def engine_cases() -> list[Case]:
    """Return the cases that reach an engine, which a refused rule file never does."""
    return [case for case in load_cases() if not case.refused]
