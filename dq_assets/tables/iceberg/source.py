"""Serves an Iceberg catalog as a source of tables."""

import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import ClassVar

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import ForbiddenError, NamespaceAlreadyExistsError, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import FileIO, InputFile, load_file_io
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.update import SetCurrentSchemaUpdate, SetSnapshotRefUpdate, TableUpdate
from sqlalchemy import make_url

from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.engines.batch_sizes import write_parquet
from dq_assets.model.columns.types import storable_schema
from dq_assets.model.errors import DataError
from dq_assets.model.names import TableName
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.held_files import HELD_SUFFIX, is_in_old_folder
from dq_assets.tables.base import Source, SourceWithSideLake, TableVersion, Write, is_quarantine, name_in_source
from dq_assets.tables.iceberg.catalog import listing
from dq_assets.tables.iceberg.catalog.conditional import unless_unchanged
from dq_assets.tables.iceberg.catalog.creation import ANY_SCHEMA, is_placeholder, stage
from dq_assets.tables.iceberg.catalog.loading import open_catalog
from dq_assets.tables.iceberg.errors import lake_errors
from dq_assets.tables.iceberg.read.manifests import Manifests
from dq_assets.tables.iceberg.read.reader import NO_SNAPSHOT
from dq_assets.tables.iceberg.read.snapshots import versions_of
from dq_assets.tables.iceberg.version import IcebergVersion
from dq_assets.tables.iceberg.write import commit
from dq_assets.tables.iceberg.write.folder import Folder, file_name
from dq_assets.tables.iceberg.write.held import HeldTable, read_parquet
from dq_assets.tables.polled import Observation
from dq_assets.tables.registry import SourceRequest

log = logging.getLogger("dq_assets")
RECENT_TABLES = 8
UNREADABLE = "unreadable"


class IcebergSource:
    type_: ClassVar[str] = "iceberg"

    def __init__(
        self,
        name: str,
        properties: Mapping[str, str],
        wait: timedelta,
        server: EngineChoice | None = None,
        wanted: listing.NamespaceFilter | None = None,
    ) -> None:
        self._server, self._wait = server, wait
        self._name, self._properties = name, properties
        self._wanted = wanted or listing.NamespaceFilter()
        # The namespaces that the last listing was refused.
        self.forbidden: list[str] = []
        self.requests, self._counting = 0, Lock()
        self._recent: dict[str, Table] = {}
        self._manifests = Manifests()

    @cached_property
    def catalog(self) -> Catalog:
        with lake_errors(f"source {self._name}"):
            return open_catalog(self._name, self._properties, self._wait, self._count_request)

    def _count_request(self) -> None:
        with self._counting:
            self.requests += 1

    def answers_for_all(self) -> bool:
        return isinstance(self.catalog, SqlCatalog)

    def _identifier(self, table: str) -> tuple[str, ...]:
        parts = name_in_source(table, self._name).split(".")
        return tuple(parts) if len(parts) > 1 else ("default", *parts)

    def _load(self, table: str) -> Table | None:
        identifier = self._identifier(table)
        with lake_errors(table):
            with suppress(NoSuchTableError, NoSuchNamespaceError):
                return self._load_exactly(identifier)
            spelled = self._spelled(identifier)
            return self.catalog.load_table(spelled) if spelled else None

    def _load_committed(self, table: str) -> Table | None:
        """Load a table. One that was created for a first commit is absent until that commit lands."""
        loaded = self._load(table)
        return None if loaded is None or is_placeholder(loaded) else loaded

    def _load_exactly(self, identifier: tuple[str, ...]) -> Table:
        """Load a table by its exact name, reusing a recently parsed metadata file if it is current."""
        pointers = listing.pointers(self.catalog, identifier).values() if isinstance(self.catalog, SqlCatalog) else ()
        if known := next(filter(None, map(self._recent.get, pointers)), None):
            return Table(known.name(), known.metadata, known.metadata_location, known.io, self.catalog)
        table = self.catalog.load_table(identifier)
        self._recent = dict([*self._recent.items(), (table.metadata_location, copy(table))][-RECENT_TABLES:])
        return table

    def _spelled(self, identifier: tuple[str, ...]) -> tuple[str, ...] | None:
        """Return the catalog's own spelling of a name that differs from it only in case, or None."""
        tables = (name for space in self._namespaces(identifier[:-1]) for name in self.catalog.list_tables(space))
        with suppress(ForbiddenError):  # the catalog has already said that it has no table of exactly this name
            return next((name for name in tables if TableName(name[-1]) == TableName(identifier[-1])), None)
        return None

    def _namespaces(self, wanted: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Return every spelling of a namespace that the catalog has, with the given one first."""
        found: list[tuple[str, ...]] = [()]
        for part in wanted:
            inside = ((*parent, name[-1]) for parent in found for name in self.catalog.list_namespaces(parent))
            found = [name for name in inside if TableName(name[-1]) == TableName(part)]
        return sorted(found, key=lambda name: (name != wanted, name))

    def table_names(self) -> list[str]:
        with lake_errors(f"source {self._name}"):
            found = listing.list_tables(self.catalog, self._wanted)
        names, self.forbidden = self._names_in(found), found.forbidden
        return names

    def list_namespace(self, namespace: tuple[str, ...]) -> tuple[list[tuple[str, ...]], list[str]]:
        with lake_errors(f"source {self._name}"):
            found = listing.list_namespace(self.catalog, self._wanted, namespace)
        names, self.forbidden = self._names_in(found), sorted({*self.forbidden, *found.forbidden})
        return list(found.namespaces), names

    def _names_in(self, found: listing.CatalogListing) -> list[str]:
        """Return a listing's tables by their names in the source, and log each namespace that is newly forbidden."""
        for namespace in sorted(set(found.forbidden) - set(self.forbidden)):
            log.warning("source %s may not list %s, so no new table is found there", self._name, namespace)
        return [name.removeprefix("default.") for name in found.tables if not TableName(name).endswith(HELD_SUFFIX)]

    def change_tokens(self, tables: Sequence[str], deadline: float | None = None) -> dict[str, str]:
        if isinstance(self.catalog, SqlCatalog) and len(tables) > 1:
            with lake_errors(f"source {self._name}"):
                known = listing.pointers(self.catalog)
            known = {TableName(name): pointer for name, pointer in known.items()} | known
            names = {table: ".".join(self._identifier(table)) for table in tables}
            return {table: known.get(name) or known.get(TableName(name), "") for table, name in names.items()}
        return listing.tokens_by_loading(tables, self._change_token, deadline)

    def observe(self, table: str, last: Observation | None) -> Observation:
        with unless_unchanged(last.etag if last else None) as condition:
            change_token = self._change_token(table)
        if last and condition.is_unchanged:
            return last
        return Observation(change_token, None if change_token == UNREADABLE else condition.received)

    def _change_token(self, table: str) -> str:
        try:
            loaded = self._load_committed(table)
        except DataError:
            return UNREADABLE  # its audit will say why
        return loaded.metadata_location if loaded else ""

    def open(self, table: str, version: str | None = None) -> IcebergVersion | None:
        loaded = self._load_committed(table)
        if loaded is None:
            return None
        snapshot = loaded.current_snapshot() if version is None else loaded.snapshot_by_id(int(version))
        if snapshot is None and version not in (None, NO_SNAPSHOT):
            snapshot = next((one for one in loaded.snapshots() if version in versions_of(one)), None)
            if snapshot is None:
                why = "; dq cleanup keeps a quarantine's past for cleanup.keep in dq.yaml" * is_quarantine(table)
                raise DataError(f"{table} no longer has snapshot {version}; it has expired{why}")
        return IcebergVersion(table, loaded, snapshot, self._server, self._manifests)

    def prepare_identifier(self, table: str) -> tuple[str, ...]:
        """Create the table's namespace unless it exists in any case, and return the identifier to use."""
        identifier = self._identifier(table)
        for depth in range(1, len(identifier)):
            if self.catalog.namespace_exists(identifier[:depth]):
                continue
            if spellings := self._namespaces(identifier[:depth]):
                identifier = (*spellings[0], *identifier[depth:])
            else:
                try:
                    self.catalog.create_namespace(identifier[:depth])
                except Exception as error:  # catalogs report a lost race in different ways
                    lost_race = isinstance(error, NamespaceAlreadyExistsError)
                    if not (lost_race or self.catalog.namespace_exists(identifier[:depth])):
                        raise
        if isinstance(self.catalog, SqlCatalog):  # it stages a table only under the dotted name that it stores
            return ".".join(identifier[:-1]), identifier[-1]
        return identifier

    def commit(self, table: str, base: TableVersion | None, write: Write, engine: Engine) -> str:
        with lake_errors(table):
            if isinstance(base, IcebergVersion):
                return commit.update(base, write, engine)
            return commit.create(self.catalog, self.prepare_identifier(table), write, engine)

    def restore(self, table: str, base: TableVersion, version: str) -> None:
        assert isinstance(base, IcebergVersion)
        target = self.open(table, version)
        if target is None:
            return
        with lake_errors(table):
            if target.snapshot is None:
                self.catalog.drop_table(target.table.name())
            elif target.version != base.version:
                snapshot_id = target.snapshot.snapshot_id
                updates: tuple[TableUpdate, ...] = (
                    SetSnapshotRefUpdate(ref_name="main", type=SnapshotRefType.BRANCH, snapshot_id=snapshot_id),  # type: ignore[call-arg]
                    SetCurrentSchemaUpdate(schema_id=target.iceberg_schema.schema_id),
                )
                self.catalog.commit_table(base.table, commit.unchanged(base.table), updates)

    def _io(self, table: str, address: str) -> FileIO:
        """Return file access with the credentials that the catalog vends for the table, even for a new one."""
        folder = self.folder(table)
        return folder.io if folder else load_file_io(self.catalog.properties, address)

    def folder(self, table: str) -> Folder | None:
        """Return the table's folder, or None if nothing can have been written there. It creates nothing."""
        with lake_errors(table):
            if loaded := self._load(table):
                return Folder(loaded.location(), loaded.io, loaded)
            try:
                if not self._namespaces(self._identifier(table)[:-1]):
                    return None
                # It is never committed: this only asks the catalog where the table would live.
                staged = stage(self.catalog, self.prepare_identifier(table), ANY_SCHEMA)
            except ForbiddenError:  # nor could it have been created
                return None
            return Folder(staged.location(), staged.io, None) if staged else None

    def held_table(self, table: str) -> HeldTable | None:
        loaded = self._load(table + HELD_SUFFIX)
        return HeldTable(loaded) if loaded else None

    def _created_held_table(self, table: str) -> HeldTable:
        try:
            return self.held_table(table) or HeldTable.create(
                self.catalog, self.prepare_identifier(table + HELD_SUFFIX)
            )
        except ForbiddenError:
            raise DataError(
                f"the rows cannot be held, as the catalog refused {table}{HELD_SUFFIX}; "
                "give this user the right to create that table and to commit to it"
            ) from None

    def _held_file(self, table: str, address: str) -> InputFile:
        """Return a held file, opened with the credentials of the table in whose folder it lies."""
        return self._io(table if is_in_old_folder(address) else table + HELD_SUFFIX, address).new_input(address)

    def keep_held_rows(self, table: str, batch_id: str, rows: Relation, engine: Engine) -> str:
        with lake_errors(table + HELD_SUFFIX):
            held, schema = self._created_held_table(table), storable_schema(rows.schema)
            address = held.address(f"{batch_id}.parquet")
            with held.adding(address) as file:
                batches = engine.stream(rows.project(schema).select())
                write_parquet(file, schema, (batch.cast(schema) for batch in batches))
        return address

    def copy_old_held_file(self, table: str, address: str) -> str | None:
        """Copy a file from `_dq_held/` to the companion table, once. Returns its address, or None if it is lost."""
        with lake_errors(table + HELD_SUFFIX):
            if (held := self.held_table(table)) and held.has_tag(address):
                return held.address(file_name(address))
            if not (old := self._held_file(table, address)).exists():
                return None
            held = self._created_held_table(table)
            moved = held.address(file_name(address))
            with old.open() as stream, held.adding(moved) as file:
                shutil.copyfileobj(stream, file)
        return moved

    def has_held_rows(self, table: str, address: str) -> bool:
        with lake_errors(f"the held rows of {table}"):
            return self._held_file(table, address).exists()

    def read_held_rows(self, table: str, address: str) -> Relation:
        with lake_errors(f"the held rows of {table}"):
            return read_parquet(table, self._held_file(table, address))

    def drop_held_rows(self, table: str, address: str) -> None:
        with lake_errors(table), suppress(FileNotFoundError):
            if not is_in_old_folder(address) and (held := self.held_table(table)):
                held.remove(address)
            else:
                self._io(table, address).delete(address)


def connect(request: SourceRequest) -> IcebergSource:
    given = dict(request.options)
    # To a REST catalog a bare word is a warehouse's name; to a SQL catalog it is a folder.
    is_sql = given.get("type", "").lower() == "sql" or given.get("uri", "").startswith(("sqlite", "postgres"))
    if is_sql and re.match(r"\w[^:]*$", given.get("warehouse", "")):
        given["warehouse"] = f"./{given['warehouse']}"
    properties = {key: _anchored(request.root, key, value) for key, value in given.items()}
    if "s3.endpoint" in properties and "client.region" not in properties:
        # With no region, PyIceberg would ask AWS about a bucket that is not there.
        properties.setdefault("s3.region", os.environ.get("AWS_REGION") or "us-east-1")
    wait, wanted = request.engine.limits.wait, listing.NamespaceFilter(request.name, request.include, request.exclude)
    if not request.must_exist:
        server = request.engine if request.engine.name == "trino" else None
        return IcebergSource(request.name, properties, wait, server, wanted)
    uri = properties.get("uri", "")
    if uri.startswith("sqlite:") and not Path(make_url(uri).database or "").is_file():
        raise DataError(f'source "{request.name}" has no catalog here')
    source = IcebergSource(request.name, {**properties, "init_catalog_tables": "false"}, wait, wanted=wanted)
    source.catalog  # noqa: B018 - connects now
    return source


def _anchored(root: Path, key: str, value: str) -> str:
    """Return the option's value with any relative path resolved against the project's folder."""
    if key == "uri" and value.startswith("sqlite:///"):
        url = make_url(value)
        return url.set(database=str(root / (url.database or ""))).render_as_string()
    if key == "warehouse" and value.startswith((".", "file://.")):
        path = str((root / value.removeprefix("file://")).resolve())
        # PyIceberg would cut a URL short at these, and it does not decode escapes.
        return path if "#" in path or "?" in path else f"file://{path}"
    return value


def side_lake_of(source: Source) -> IcebergSource | None:
    """Return the source itself or the catalog beside it, or None if there is no such catalog. It creates nothing."""
    lake = source.side_lake() if isinstance(source, SourceWithSideLake) and source.has_side_lake() else source
    return lake if isinstance(lake, IcebergSource) else None
