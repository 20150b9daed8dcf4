"""Builds an Iceberg table of many small commits in linear time, which PyIceberg's own appends would not."""

import json
from collections.abc import Iterable
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import ManifestEntry, ManifestEntryStatus, write_manifest, write_manifest_list
from pyiceberg.table import Table

SYNC_BYTES = 16


def write_commits(
    table: Table, loads: Iterable[tuple[datetime, pa.Table]], versions: Iterable[int], merge_every: int | None = None
) -> None:
    """Write one append for each load to an empty local table, and a metadata file for each of the versions.

    Each gets a manifest of its own, unless `merge_every` asks for them to be merged. Nothing is committed:
    `show_version` points the catalog at one of them.
    """
    blank, io, folder = table.metadata, table.io, f"{table.location()}/metadata"
    snapshots, total = [], 0
    # Entries that wait to be merged, and the manifest list's encoded records, of which the first are merged manifests.
    unmerged: list[ManifestEntry] = []
    records: list[bytes] = []
    for number, (at, rows) in enumerate(loads, 1):
        merges = merge_every is not None and number % merge_every == 0
        ids: dict[str, Any] = dict.fromkeys(("snapshot_id", "sequence_number", "file_sequence_number"), number)
        added = [
            ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file, **ids)
            for file in _dataframe_to_data_files(blank, rows, io)
        ]
        output = io.new_output(f"{folder}/manifest-{number}.avro")
        with write_manifest(2, blank.spec(), blank.schema(), output, number, "deflate") as manifest:
            for entry in added:
                manifest.add(entry)
            for entry in unmerged if merges else ():
                manifest.existing(entry)
        unmerged = [] if merges else unmerged + added
        if merge_every and merges:
            del records[number // merge_every - 1 :]
        address = f"{folder}/list-{number}.avro"
        with write_manifest_list(2, io.new_output(address), number, number - 1 or None, number, "null") as own:
            own.add_manifests([manifest.to_manifest_file()])
        records.append(_extend_list(_local(address), records))
        total += len(rows)
        summary = {"operation": "append", "added-records": str(len(rows)), "total-records": str(total)}
        line = {"snapshot-id": number, "parent-snapshot-id": number - 1 or None, "sequence-number": number}
        made = {"timestamp-ms": int(at.timestamp() * 1000), "manifest-list": address, "schema-id": 0}
        snapshots.append(line | made | {"summary": summary})
    for version in versions:
        metadata = json.loads(blank.model_dump_json()) | {
            "snapshots": snapshots[:version],
            "snapshot-log": [{key: one[key] for key in ("snapshot-id", "timestamp-ms")} for one in snapshots[:version]],
            "current-snapshot-id": version,
            "last-sequence-number": version,
        }
        _local(f"{folder}/version-{version}.json").write_text(json.dumps(metadata))


def show_version(catalog: Catalog, name: str, version: int) -> None:
    folder = f"{catalog.load_table(name).location()}/metadata"
    address = f"{folder}/{version:05}-{uuid4()}.metadata.json"
    _local(address).hardlink_to(_local(f"{folder}/version-{version}.json"))
    catalog.drop_table(name)
    catalog.register_table(name, address)


def _local(address: str) -> Path:
    return Path(address.removeprefix("file://"))


def _extend_list(path: Path, earlier: list[bytes]) -> bytes:
    """Add encoded records to a manifest list that has one, and return its own."""
    header, block, _ = (written := path.read_bytes()).split(sync := written[-SYNC_BYTES:])
    decoder, extended = new_decoder(block), BytesIO()
    decoder.read_int()
    own = decoder.read_bytes()
    BinaryEncoder(extended).write_int(len(earlier) + 1)
    BinaryEncoder(extended).write_bytes(b"".join([own, *reversed(earlier)]))
    path.write_bytes(header + sync + extended.getvalue() + sync)
    return own
