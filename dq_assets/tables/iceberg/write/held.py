"""Keeps a table's held files in a companion table, where they are safe from the lake's maintenance.

Each file is plain Parquet in its batch's own schema, and the only file of a tagged snapshot. Orphan-file removal spares
what a snapshot refers to, and expiry spares what has a tag. The main branch stays empty, so no reader sees the rows and
no compaction rewrites them.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import InputFile, OutputStream
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertTableUUID,
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField, StringType
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random

from dq_assets.engines.row_groups import read_batches
from dq_assets.model import sql
from dq_assets.model.columns.types import storable_schema
from dq_assets.model.queries.relation import ParquetFiles, Relation, Stream, leaf
from dq_assets.tables.base import local_path
from dq_assets.tables.iceberg.catalog.creation import create_or_load
from dq_assets.tables.iceberg.write.folder import Folder, ListedFile, file_name

# Iceberg wants a column. No held file has it.
_SCHEMA = Schema(NestedField(1, "_dq_held", StringType()))
_PROPERTIES = {
    "format-version": "2",
    "comment": "Its tags hold the batches that dq-assets held. Do not drop it.",
}
# Set on each tag, where it outranks a limit that the table or its catalog sets.
_TAG_LIFE_MS = 1000 * 365 * 24 * 3600 * 1000

_retried = retry(
    retry=retry_if_exception_type(CommitFailedException),
    stop=stop_after_attempt(20),
    wait=wait_random(0, 0.2),
    reraise=True,
)


def _tag_of(address: str) -> str:
    return file_name(address).removesuffix(".parquet")


def _snapshot_id(tag: str) -> int:
    """Derive a snapshot id from the tag, so that a commit that lands late finds its own manifests."""
    return int.from_bytes(hashlib.sha256(tag.encode()).digest()[:8]) >> 1


def read_parquet(table: str, file: InputFile) -> Relation:
    """Return the rows of one Parquet file, under its own column names."""
    with file.open() as stream:
        schema = storable_schema(pq.read_schema(stream))

    def batches() -> Iterator[pa.RecordBatch]:
        with file.open() as stream:
            yield from (batch.cast(schema) for batch in read_batches(cast("IO[bytes]", stream)))

    origin, path = sql.table(table), local_path(file.location)
    return Relation(table, leaf(ParquetFiles(origin, [path]) if path else Stream(origin, schema, batches)), schema)


class HeldTable:
    def __init__(self, table: Table) -> None:
        self._table, self._io = table, table.io

    @classmethod
    def create(cls, catalog: Catalog, identifier: tuple[str, ...]) -> "HeldTable":
        return cls(create_or_load(catalog, identifier, _SCHEMA, _PROPERTIES))

    @property
    def folder(self) -> Folder:
        return Folder(self._table.location(), self._io, self._table)

    def address(self, name: str) -> str:
        return f"{self._table.location()}/data/{name}"

    def files(self) -> list[ListedFile]:
        """Return every held file, including those whose commit never landed."""
        return self.folder.files_in(f"{self._table.location()}/data")

    def has_tag(self, address: str) -> bool:
        return _tag_of(address) in self._table.metadata.refs

    def _manifest_paths(self, tag: str) -> tuple[str, str]:
        return f"{self._table.location()}/metadata/{tag}-m0.avro", f"{self._table.location()}/metadata/snap-{tag}.avro"

    @contextmanager
    def adding(self, address: str) -> Iterator[OutputStream]:
        """Open a file for writing, and then commits it. If the commit fails the file stays, as it may yet land."""
        if self.has_tag(address):
            raise FileExistsError(address)
        try:
            with self._io.new_output(address).create(overwrite=True) as file:
                yield file
        except Exception:
            with suppress(OSError):  # half a file would keep a full disk full
                self._io.delete(address)
            raise
        self._add_snapshot(address)

    @_retried
    def _add_snapshot(self, address: str) -> None:
        self._table.refresh()
        if not self.has_tag(address):
            snapshot = self._write_snapshot(address)
            tag = {
                "ref-name": _tag_of(address),
                "type": SnapshotRefType.TAG,
                "snapshot-id": snapshot.snapshot_id,
                "max-ref-age-ms": _TAG_LIFE_MS,
            }
            self._commit(AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate.model_validate(tag))

    def _write_snapshot(self, address: str) -> Snapshot:
        metadata, tag, file = self._table.metadata, _tag_of(address), self._io.new_input(address)
        snapshot_id, number, version = _snapshot_id(tag), metadata.next_sequence_number(), metadata.format_version
        with file.open() as stream:
            rows = pq.read_metadata(stream).num_rows
        # With no statistics, so that no value of a row is in a manifest.
        data_file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=address,
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=rows,
            file_size_in_bytes=len(file),
        )
        manifest, listing = map(self._io.new_output, self._manifest_paths(tag))
        with write_manifest(version, metadata.spec(), metadata.schema(), manifest, snapshot_id, "deflate") as writer:
            writer.add_entry(
                ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=snapshot_id, data_file=data_file)
            )
        with write_manifest_list(version, listing, snapshot_id, None, number, "deflate") as list_writer:
            list_writer.add_manifests([writer.to_manifest_file()])
        return Snapshot.model_validate(
            {
                "snapshot-id": snapshot_id,
                "sequence-number": number,
                "timestamp-ms": time.time_ns() // 1_000_000,
                "manifest-list": listing.location,
                "summary": Summary(Operation.APPEND, **{"added-data-files": "1", "added-records": str(rows)}),
                "schema-id": metadata.current_schema_id,
            }
        )

    def remove(self, address: str) -> None:
        """Remove a held file and its snapshot. The file goes last, so a listing finds what a crash leaves."""
        self._remove_snapshot(address)
        for path in (*self._manifest_paths(_tag_of(address)), address):
            with suppress(FileNotFoundError):
                self._io.delete(path)

    @_retried
    def _remove_snapshot(self, address: str) -> None:
        tag = _tag_of(address)
        if self._table.refresh().snapshot_by_id(_snapshot_id(tag)):
            self._commit(RemoveSnapshotRefUpdate(ref_name=tag), RemoveSnapshotsUpdate(snapshot_ids=[_snapshot_id(tag)]))

    def _commit(self, *updates: TableUpdate) -> None:
        self._table.catalog.commit_table(self._table, (AssertTableUUID(uuid=self._table.metadata.table_uuid),), updates)
