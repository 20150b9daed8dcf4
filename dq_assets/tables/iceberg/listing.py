"""Which tables a catalog has, and cheap stamps that change when they do."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import sqlalchemy as sa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog

THREADS = 8


def pointers(catalog: SqlCatalog, only: Sequence[str] | None = None) -> dict[str, str]:
    """Every table's metadata location in one query, which is a thousand times faster than loading each."""
    query = sa.select(IcebergTables.table_namespace, IcebergTables.table_name, IcebergTables.metadata_location)
    with catalog.engine.connect() as connection:
        query = query.where(IcebergTables.catalog_name == catalog.name)
        if only:
            query = query.where(
                IcebergTables.table_namespace == ".".join(only[:-1]), IcebergTables.table_name == only[-1]
            )
        elif any(column["name"] == "iceberg_type" for column in sa.inspect(connection).get_columns("iceberg_tables")):
            query = query.where(sa.func.coalesce(sa.column("iceberg_type"), "TABLE") == "TABLE")
        return {f"{namespace}.{name}": str(location) for namespace, name, location in connection.execute(query)}


def table_names(catalog: Catalog) -> list[str]:
    if isinstance(catalog, SqlCatalog):
        return list(pointers(catalog))

    def children(namespace: tuple[str, ...]) -> list[tuple[str, ...]]:
        with suppress(NotImplementedError):
            return [inner for inner in catalog.list_namespaces(namespace) if len(inner) > len(namespace)]
        return []

    namespaces: list[tuple[str, ...]] = []
    with ThreadPoolExecutor(THREADS) as pool:
        level = children(())
        while level:
            namespaces += level
            level = [inner for found in pool.map(children, level) for inner in found]
        return [".".join(name) for found in pool.map(catalog.list_tables, namespaces) for name in found]


def stamps_by_loading(tables: Sequence[str], stamp: Callable[[str], str], deadline: float | None) -> dict[str, str]:
    def in_time(table: str) -> str | None:
        return stamp(table) if deadline is None or time.monotonic() < deadline else None

    with ThreadPoolExecutor(THREADS) as pool:
        return {
            table: found for table, found in zip(tables, pool.map(in_time, tables), strict=True) if found is not None
        }
