"""Lists a catalog's tables, and fetches their change tokens cheaply."""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from threading import Event
from typing import TypeVar

import sqlalchemy as sa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.exceptions import ForbiddenError, NoSuchNamespaceError

THREADS = 8
Identifier = tuple[str, ...]
Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class NamespaceFilter:
    """Tells from a source's patterns which namespaces could hold a table that they take in."""

    source: str = ""
    include: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()

    def wants(self, namespace: Identifier, *, nested: bool) -> bool:
        """Say whether a wanted table could be in the namespace or, with `nested`, in one inside it."""
        if namespace == ("default",) and self.wants((), nested=False):  # its tables go by their bare names
            return True
        starts = ["".join(f"{part.lower()}." for part in parts) for parts in (namespace, (self.source, *namespace))]
        if any(one.endswith("*") and fnmatchcase(start, one.lower()) for one in self.exclude for start in starts):
            return False
        return any(_may_match(one.lower(), start, nested) for one in self.include for start in starts)


def _may_match(pattern: str, start: str, nested: bool) -> bool:
    """Whether a name that begins with `start` could match, judged by the pattern's text before its first wildcard."""
    fixed = re.split(r"[*?\[]", pattern)[0]
    if fixed.startswith(start):
        return nested or "." not in fixed.removeprefix(start)
    return fixed != pattern and start.startswith(fixed)


@dataclass(frozen=True)
class CatalogListing:
    tables: list[str]
    # The namespaces whose tables the catalog refused to list.
    forbidden: list[str]
    # The namespaces that have yet to be listed.
    namespaces: Sequence[Identifier] = ()


def pointers(catalog: SqlCatalog, only: Sequence[str] | None = None) -> dict[str, str]:
    """Return every table's metadata location from one query, which is far faster than loading each table."""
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


def list_tables(catalog: Catalog, wanted: NamespaceFilter) -> CatalogListing:
    if isinstance(catalog, SqlCatalog):
        return CatalogListing(list(pointers(catalog)), [])
    tables, forbidden = list[str](), list[str]()
    level: list[Identifier] = [()]
    while level:
        found = [one for one in ask_each(partial(list_namespace, catalog, wanted), level) if one]
        tables += [name for one in found for name in one.tables]
        forbidden += [name for one in found for name in one.forbidden]
        level = [inner for one in found for inner in one.namespaces]
    return CatalogListing(tables, sorted(forbidden))


def list_namespace(catalog: Catalog, wanted: NamespaceFilter, namespace: Identifier) -> CatalogListing:
    """Return the tables and the wanted namespaces that are directly in a namespace."""
    forbidden: set[str] = set()

    def inside(ask: Callable[[Identifier], list[Identifier]]) -> list[Identifier]:
        try:
            return ask(namespace)
        except (ForbiddenError, NoSuchNamespaceError) as error:  # a namespace may have been dropped a moment ago
            if not namespace:
                raise
            if isinstance(error, ForbiddenError):
                forbidden.add(".".join(namespace))
            return []

    children: list[Identifier] = []
    with suppress(NotImplementedError):
        found = inside(catalog.list_namespaces)
        children = [inner for inner in found if len(inner) > len(namespace) and wanted.wants(inner, nested=True)]
    tables = inside(catalog.list_tables) if namespace and wanted.wants(namespace, nested=False) else []
    return CatalogListing([".".join(name) for name in tables], list(forbidden), children)


def tokens_by_loading(
    tables: Sequence[str], change_token: Callable[[str], str], deadline: float | None
) -> dict[str, str]:
    """Fetch the tables' change tokens in several threads, leaving out those not begun by the deadline."""

    def in_time(table: str) -> str | None:
        return change_token(table) if deadline is None or time.monotonic() < deadline else None

    return {table: found for table, found in zip(tables, ask_each(in_time, tables), strict=True) if found is not None}


def ask_each(ask: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer | None]:
    """Ask in several threads. The first error is raised, and nothing more is asked of a source that may be busy."""
    failed = Event()

    def unless_failed(item: Item) -> Answer | None:
        try:
            return None if failed.is_set() else ask(item)
        except Exception:
            failed.set()
            raise

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(unless_failed, items))
