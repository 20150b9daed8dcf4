"""Writes Iceberg files and commits that PyIceberg does not, and reads equality deletes in the plainest way."""

import json
from itertools import groupby
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, _dataframe_to_data_files, pyarrow_to_schema
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddPartitionSpecUpdate, AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


def with_id(name, type_, field_id):
    return pa.field(name, type_, metadata={"PARQUET:field_id": str(field_id), "iceberg.id": str(field_id)})


def raw_file(table, rows, partition=(), kind="PARQUET", content=DataFileContent.DATA, spec_id=None, **more):
    """A file of exactly these columns, with no statistics in its manifest entry."""
    path = Path(table.location().removeprefix("file://"), "data", f"{uuid4()}.{kind.lower()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "AVRO":
        with AvroOutputFile(table.io.new_output(str(path)), pyarrow_to_schema(rows.schema), "row") as output:
            output.write_block([Record(*row.values()) for row in rows.to_pylist()])
    else:
        (orc if kind == "ORC" else pq).write_table(rows, path)
    file = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=FileFormat[kind],
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **more,
    )
    file.spec_id = table.spec().spec_id if spec_id is None else spec_id
    return file


def data_files(table, rows):
    files = list(_dataframe_to_data_files(table.metadata, rows, table.io)) if len(rows) else []
    for file in files:
        file.spec_id = table.spec().spec_id
    return files


def equality_file(table, keys, partition=(), spec_id=None, **more):
    """`keys` has a list of values for each key column."""
    fields = [table.schema().as_arrow().field(name) for name in keys]
    ids = [table.schema().find_field(name).field_id for name in keys]
    rows, content = pa.table(keys, pa.schema(fields)), DataFileContent.EQUALITY_DELETES
    return raw_file(table, rows, partition, "PARQUET", content, spec_id, equality_ids=ids, **more)


def position_file(table, file, positions):
    fields = [with_id("file_path", pa.string(), 2147483546), with_id("pos", pa.int64(), 2147483545)]
    rows = pa.table([[file.file_path] * len(positions), positions], schema=pa.schema(fields))
    partition = [file.partition[at] for at in range(len(file.partition))]
    return raw_file(table, rows, partition, content=DataFileContent.POSITION_DELETES, spec_id=file.spec_id)


def live_entries(table):
    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io) if snapshot else []
    return [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]


def commit(table, files, operation=Operation.OVERWRITE):
    """Its summary has only the operation. A `replace` removes every file that the table had."""
    metadata, parent = table.metadata, table.current_snapshot()
    snapshot_id, number = metadata.new_snapshot_id(), metadata.next_sequence_number()
    entries = [ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file) for file in files]
    gone = live_entries(table) if operation is Operation.REPLACE else []
    manifests = []

    def place(entry):
        return entry.data_file.spec_id, entry.data_file.content != DataFileContent.DATA

    for (spec_id, is_delete), group in groupby(sorted(entries + gone, key=place), place):
        output = table.io.new_output(f"{table.location()}/metadata/{uuid4()}.avro")
        kind = _DeleteManifest if is_delete else ManifestWriterV2
        with kind(table.specs()[spec_id], table.schema(), output, snapshot_id, "null") as writer:
            for entry in group:
                (writer.add if entry.sequence_number is None else writer.delete)(entry)
        manifests.append(writer.to_manifest_file())
    if parent and not gone:
        manifests += parent.manifests(table.io)
    address, parent_id = f"{table.location()}/metadata/snap-{snapshot_id}.avro", parent and parent.snapshot_id
    with write_manifest_list(2, table.io.new_output(address), snapshot_id, parent_id, number, "null") as listing:
        listing.add_manifests(manifests)
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=number,
        manifest_list=address,
        summary=Summary(operation),
        schema_id=metadata.current_schema_id,
    )
    moved = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), moved))
    table.refresh()


def upsert(table, keys, rows=None):
    """As Flink does: one commit deletes the keys and adds the new rows."""
    spec_id = next((spec.spec_id for spec in table.specs().values() if spec.is_unpartitioned()), None)
    if spec_id is None:
        spec_id = max(table.specs()) + 1
        table.catalog.commit_table(table, (), (AddPartitionSpecUpdate(spec=PartitionSpec(spec_id=spec_id)),))
        table.refresh()
    commit(table, [equality_file(table, keys, spec_id=spec_id), *(data_files(table, rows) if rows else ())])


def has_equality_deletes(table):
    snapshot = table.current_snapshot()
    return bool(snapshot) and any(one.content == ManifestContent.DELETES for one in snapshot.manifests(table.io))


def read_less_deleted(table, key):
    """The rows of a table whose only deletes are global equality deletes by one column."""
    entries = live_entries(table)
    scan = ArrowScan(table.metadata, table.io, table.schema(), AlwaysTrue())

    def keys_in(file):
        with table.io.new_input(file.file_path).open() as stream:
            return pq.read_table(stream)[key].to_pylist()

    deletes = [
        (entry.sequence_number, keys_in(entry.data_file))
        for entry in entries
        if entry.data_file.content != DataFileContent.DATA
    ]
    kept = []
    for entry in (one for one in entries if one.data_file.content == DataFileContent.DATA):
        gone = {value for number, values in deletes if number > entry.sequence_number for value in values}
        kept += [row for row in scan.to_table([FileScanTask(entry.data_file)]).to_pylist() if row[key] not in gone]
    return pa.Table.from_pylist(kept, table.schema().as_arrow())


def edit_metadata(table, change):
    """Changes the current metadata file in place, for what PyIceberg refuses to write."""
    path = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))
    table.refresh()
