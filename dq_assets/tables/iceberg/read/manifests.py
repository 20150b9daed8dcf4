"""Reads manifests. They never change, so each is read once while there is room to keep it."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any, TypeVar

from cachetools import LRUCache
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.file import META_SCHEMA, AvroFile, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader, resolve_reader
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    DEFAULT_READ_VERSION,
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    PartitionFieldSummary,
    _inherit_from_manifest,
)
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, ManifestGroupPlanner, Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.utils.concurrent import ExecutorFactory

from dq_assets.model.collector import collector_paused
from dq_assets.tables.base import local_path
from dq_assets.tables.iceberg.read.delete_index import DeleteIndex
from dq_assets.tables.iceberg.read.snapshots import summary_count

# An entry holds statistics of each column of its file, and they are what takes the room: some 50 MB in all.
KEPT_COLUMN_STATISTICS = 200_000
KEPT_LISTS, KEPT_DECODERS = 4, 64
Kept = TypeVar("Kept")
_HEADER = construct_reader(META_SCHEMA, {-1: AvroFileHeader})


def _entry_reader(written: Schema) -> Reader:
    types: dict[int, Any] = {-1: ManifestEntry, 2: DataFile}
    enums: dict[int, Any] = {0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent}
    return resolve_reader(written, MANIFEST_ENTRY_SCHEMAS[DEFAULT_READ_VERSION], types, enums)


def _list_reader(written: Schema) -> Reader:
    types: dict[int, Any] = {-1: ManifestFile, 508: PartitionFieldSummary}
    return resolve_reader(written, MANIFEST_LIST_FILE_SCHEMAS[DEFAULT_READ_VERSION], types, {517: ManifestContent})


def _room(entries: list[ManifestEntry]) -> int:
    return 1 + sum(4 + len(entry.data_file.value_counts or ()) for entry in entries)


class Manifests:
    def __init__(self) -> None:
        self._lock = Lock()
        self._lists: LRUCache[str, list[ManifestFile]] = LRUCache(KEPT_LISTS)
        self._entries: LRUCache[str, list[ManifestEntry]] = LRUCache(KEPT_COLUMN_STATISTICS, _room)
        self._decoders: LRUCache[str, Reader] = LRUCache(KEPT_DECODERS)

    @collector_paused()
    def of(self, snapshot: Snapshot, io: FileIO) -> list[ManifestFile]:
        path = snapshot.manifest_list
        return self._kept(self._lists, path, lambda: self._decode(path, io, _list_reader))

    def written_by(self, snapshot: Snapshot, io: FileIO) -> list[ManifestFile]:
        return [one for one in self.of(snapshot, io) if one.added_snapshot_id in (snapshot.snapshot_id, None)]

    def entries(self, manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
        """Return a manifest's entries, including those of deleted files."""
        return self._kept(self._entries, manifest.manifest_path, lambda: self._read(manifest, io))

    @collector_paused()
    def plan(self, table: Table, snapshot: Snapshot, wanted: BooleanExpression | None) -> list[FileScanTask]:
        """Return the files that may hold wanted rows, each with its deletes, newest manifest first."""
        scan = table.scan(wanted or AlwaysTrue(), snapshot_id=snapshot.snapshot_id)
        # A catalog's own plan lacks the sequence numbers by which equality deletes apply.
        if scan._should_use_server_side_planning() and not summary_count(snapshot, "total-equality-deletes"):
            return list(scan.plan_files())
        manifests = self.of(snapshot, table.io)
        planner = ManifestGroupPlanner(table.metadata, table.io, scan.row_filter)
        specs = {manifest.partition_spec_id for manifest in manifests}
        if wanted is not None:
            may_list = {spec: planner._build_manifest_evaluator(spec) for spec in specs}
            manifests = [manifest for manifest in manifests if may_list[manifest.partition_spec_id](manifest)]
        # Threads hide the wait for an object store, and only slow down a local disk.
        each = map if local_path(snapshot.manifest_list) else ExecutorFactory.get_or_create().map
        live = [
            entry
            for entries in each(lambda manifest: self.entries(manifest, table.io), manifests)
            for entry in entries
            if entry.status != ManifestEntryStatus.DELETED
        ]
        if wanted is not None:
            in_partition = {spec: planner._build_partition_evaluator(spec) for spec in specs}
            live = [entry for entry in live if in_partition[entry.data_file.spec_id](entry.data_file)]
        deletes = DeleteIndex(table.metadata, [one for one in live if one.data_file.content != DataFileContent.DATA])
        may_hold = planner._build_metrics_evaluator()
        return [
            deletes.task(entry)
            for entry in live
            if entry.data_file.content == DataFileContent.DATA
            and (entry.data_file.record_count if wanted is None else may_hold(entry.data_file))
        ]

    def has_deletes(self, snapshot: Snapshot, io: FileIO) -> bool:
        return any(manifest.content != ManifestContent.DATA for manifest in self.of(snapshot, io))

    def _kept(self, cache: LRUCache[str, Kept], key: str, make: Callable[[], Kept]) -> Kept:
        with self._lock:
            found = cache.get(key)
        if found is None:
            found = make()
            with self._lock, suppress(ValueError):  # too large to keep
                cache[key] = found
        return found

    def _read(self, manifest: ManifestFile, io: FileIO) -> list[ManifestEntry]:
        entries = self._decode(manifest.manifest_path, io, _entry_reader)
        return [_inherit_from_manifest(entry, manifest) for entry in entries]

    def _decode(self, location: str, io: FileIO, reader_for: Callable[[Schema], Reader]) -> list[Any]:
        """Decode an Avro file with a shared decoder. PyIceberg builds one for each, which is ten times as slow."""
        file = AvroFile[Any](io.new_input(location))
        with file.input_file.open() as stream:
            file.decoder = new_decoder(stream.read())
        header = file.header = _HEADER.read(file.decoder)
        written_as = header.meta.get("avro.schema", "")
        file.reader = self._kept(self._decoders, written_as, lambda: reader_for(header.get_schema()))
        return list(file)
