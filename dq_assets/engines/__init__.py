"""Engines run a SQL tree and return Arrow."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, tzinfo
from importlib import import_module

from dq_assets.engines.base import Engine
from dq_assets.model.errors import DqError, suggestion

ENGINES = {"duckdb": "dq_assets.engines.duckdb"}


@contextmanager
def open_engine(name: str = "duckdb", zone: tzinfo = UTC, *, show_values: bool = False) -> Iterator[Engine]:
    if name not in ENGINES:
        raise DqError(f'unknown engine "{name}"; {suggestion(name, ENGINES)}')
    with closing(import_module(ENGINES[name]).connect(zone, show_values=show_values)) as engine:
        yield engine
