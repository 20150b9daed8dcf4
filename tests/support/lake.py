"""Other writers: plain PyIceberg, and the kinds of commit that only Trino, Spark or Flink make."""

from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestEntry, ManifestWriterV2
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update.snapshot import _FastAppendFiles, _OverwriteFiles


def create(project, name, rows, partition_by=None, **properties):
    project.catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
    table = project.catalog.create_table(name, rows.schema, properties=properties)
    if partition_by:
        with table.update_spec() as spec:
            spec.add_identity(partition_by)
    table.append(rows)
    return table


def expire_all_but_current(table):
    old = [snapshot.snapshot_id for snapshot in table.snapshots() if snapshot != table.current_snapshot()]
    if old:
        table.maintenance.expire_snapshots().by_ids(old).commit()


class _Compaction(_OverwriteFiles):
    def _summary(self, properties):
        return Summary(Operation.REPLACE, **super()._summary(properties).additional_properties)


def compact(table):
    rows, tasks = table.scan().to_arrow(), table.scan().plan_files()
    with table.transaction() as transaction, _Compaction(Operation.OVERWRITE, transaction, table.io) as commit:
        for task in tasks:
            commit.delete_data_file(task.file)
        for file in _dataframe_to_data_files(table.metadata, rows, table.io):
            commit.append_data_file(file)


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


def delete_positions(table, column, value, add=None, by_equality=False):
    """Merge-on-read: one `overwrite` commit with a delete file, and perhaps the rows' new versions."""
    for task in table.scan().plan_files():
        with table.io.new_input(task.file.file_path).open() as stream:
            held = pq.read_table(stream)[column].to_pylist()
        if value in held:
            break
    path = f"{table.location()}/data/{uuid4()}-deletes.parquet"
    positions = pa.table({"file_path": [task.file.file_path], "pos": [held.index(value)]})
    equal = pa.table({column: [value]}, pa.schema([table.schema().as_arrow().field(column)]))
    with table.io.new_output(path).create() as stream:
        pq.write_table(equal if by_equality else positions, stream)
    deletes = DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES if by_equality else DataFileContent.POSITION_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=len(table.io.new_input(path)),
        equality_ids=[1] if by_equality else None,
    )

    class RowDelta(_FastAppendFiles):
        def _manifests(self):
            output = self.new_manifest_output()
            with _DeleteManifest(table.spec(), table.schema(), output, self.snapshot_id, self._compression) as writer:
                writer.add(ManifestEntry.from_args(status=1, snapshot_id=self.snapshot_id, data_file=deletes))
            return [*super()._manifests(), writer.to_manifest_file()]

        def _summary(self, properties):
            totals = {"total-delete-files": "1", "total-equality-deletes": str(int(by_equality))}
            return Summary(Operation.OVERWRITE, **super()._summary(properties).additional_properties | totals)

    with table.transaction() as transaction, RowDelta(Operation.APPEND, transaction, table.io) as commit:
        for file in _dataframe_to_data_files(table.metadata, add, table.io) if add else ():
            commit.append_data_file(file)
