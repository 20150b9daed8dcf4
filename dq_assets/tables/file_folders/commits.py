"""Compares a table's folder with its last manifest, and records the files that were added, changed or deleted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from dq_assets.model.errors import DataError, TableMovedError, TableUnfinishedError, UnsupportedTableError
from dq_assets.model.partition import Partitioning
from dq_assets.model.values import listing as listed
from dq_assets.tables.file_folders import waiting
from dq_assets.tables.file_folders.columns import folder_columns, table_schema
from dq_assets.tables.file_folders.listing import Listing
from dq_assets.tables.file_folders.manifest import FileRecord, History, Manifest, encoded
from dq_assets.tables.file_folders.measuring import TableFiles, layout_key, measure
from dq_assets.tables.file_folders.storage import Entry
from dq_assets.tables.files.code_columns import code_columns, number_columns
from dq_assets.tables.files.folders import PARQUET, DataFiles, folder_partitions, format_of

ATTEMPTS = 5
# Among the paths that are waited for, this stands for the files that were deleted or replaced.
_REMOVALS = "/"


def catch_up(table: TableFiles, listing: Listing, history: History, waits: waiting.Waits) -> Manifest | None:
    """Return the manifest of the table's finished files, recording it if it is new, or None if it never had any.

    Raises TableUnfinishedError while the table is being rewritten, and DataError if a file cannot be read.
    """
    for _ in range(ATTEMPTS):
        last = history.newest()
        new = _Commit(table, listing, last or Manifest(id=uuid4().hex[:12]), waits).manifest()
        if not new.columns:
            return None
        if new is last or history.add(last, new):
            return new
    raise TableMovedError(f"{table.name} changed while it was being read; try again")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class _Commit:
    table: TableFiles
    listing: Listing
    last: Manifest
    waits: waiting.Waits
    _shapes: dict[str, str] = field(default_factory=dict)

    def manifest(self) -> Manifest:
        table, last, spec = self.table, self.last, self.table.spec
        self._refuse_pii_in_names()
        format_, named = self._only_format(), self._named(self.listing.files)
        by = spec.partition_by if spec else None
        if by and (by.column.lower() in map(str.lower, named.partitions) or self._reveals_pii(by)):
            by = None
        declared = sorted(table.declared.items())
        as_text = (declared, sorted(code_columns(spec).items())) if format_ != PARQUET else ()
        layout = layout_key(by, table.zone)
        file_basis = _digest(layout, str(table.zone), spec.pii if spec else (), as_text)
        folder_basis = _digest(declared, sorted(number_columns(spec))) if named.partitions else ""

        files = self._finished_files(by, named, keeps=file_basis == last.file_basis)
        if (files, file_basis, folder_basis) == (last.files, last.file_basis, last.folder_basis):
            return last
        self._wait_for_rewrite(files)
        finished = [file for file in self.listing.files if file.path in files]
        of_folders, values = folder_columns(table, self._named(finished), last.arrow_schema)
        files = {
            path: file.model_copy(update={"values": values.get(table.location(path), {})})
            for path, file in files.items()
        }
        known = last.shapes | self._shapes
        shapes = {file.shape: known[file.shape] for file in files.values() if file.shape}
        schema = table_schema(table, format_, files, shapes, of_folders, last)
        return Manifest(
            id=last.id,
            number=last.number + 1,
            format=format_,
            columns=encoded(schema) if schema.names else "",
            folder_columns=tuple(one.name for one in of_folders) if shapes else last.folder_columns,
            file_basis=file_basis,
            folder_basis=folder_basis,
            layout=layout,
            shapes=shapes,
            files=files,
        )

    def _refuse_pii_in_names(self) -> None:
        """Raise an error if folders are named after personal values, since messages and the store name files."""
        if spec := self.table.spec:
            folders = {part for file in self.listing.files for part in file.folder.split("/") if "=" in part}
            if personal := sorted(filter(spec.is_pii, {part.partition("=")[0] for part in folders})):
                raise UnsupportedTableError(
                    f'{spec.place}: "{personal[0]}" is under pii, and its values are in the names of folders; '
                    "partition the files by another column"
                )

    def _reveals_pii(self, by: Partitioning) -> bool:
        return bool(self.table.spec and self.table.spec.is_pii(by.column)) and by.grain == "day"

    def _only_format(self) -> str:
        by_format: dict[str, list[str]] = {}
        for file in self.listing.files:
            by_format.setdefault(format_of(file.name), []).append(file.path)
        usual, *others = sorted(by_format, key=lambda one: -len(by_format[one])) or [self.last.format]
        if others:
            raise DataError(
                f"{self.table.location(self.listing.folder)} has {usual} files and also "
                f"{listed(by_format[others[0]], 3)}, which would go unread; convert those, or move them away"
            )
        return usual

    def _named(self, files: Sequence[Entry]) -> DataFiles:
        """Return the files with what their folders' names say."""
        # As a Path, a URL would lose one of its slashes.
        base = "" if not self.table.storage.is_local else f"{self.table.storage.root}/"
        partitions = folder_partitions(Path(base + self.listing.folder), [base + file.path for file in files])
        return DataFiles("", [self.table.location(file.path) for file in files], None, partitions)

    def _finished_files(self, by: Partitioning | None, named: DataFiles, *, keeps: bool) -> dict[str, FileRecord]:
        last, files = self.last, {}
        changed = [file for file in self.listing.files if not last.has(file.path, file.stamp)]
        waiting.let_settle(self.table.storage, changed, last.files)
        self.table.fetch_footers(changed if keeps else self.listing.files)
        for position, file in enumerate(self.listing.files):
            in_folders = {key: values[position] for key, values in named.partitions.items()}
            if last.has(file.path, file.stamp):
                files[file.path] = last.files[file.path] if keeps else self._measured(file, by, in_folders)
            elif record := self._if_finished(file, by, in_folders):
                files[file.path] = record
        return files

    def _measured(self, file: Entry, by: Partitioning | None, in_folders: dict[str, str | None]) -> FileRecord:
        record, schema = measure(self.table, file, by, in_folders)
        if not schema.names:
            return record
        text = encoded(pa.schema(schema))
        self._shapes[_digest(text)] = text
        return record.model_copy(update={"shape": _digest(text)})

    def _if_finished(
        self, file: Entry, by: Partitioning | None, in_folders: dict[str, str | None]
    ) -> FileRecord | None:
        """Return the record of a new or changed file, or None if it is waited for."""
        storage, location = self.table.storage, self.table.location(file.path)

        def waits_as(sign: str) -> bool:
            return self.waits.allows(file.path, f"{location} {sign}", file.modified)

        if (sign := waiting.unfinished_job(file, self.listing)) and waits_as(sign):
            return None
        may_grow = storage.is_local and not waiting.is_declared_finished(file, self.listing)
        fault: Exception | None = None
        try:
            if may_grow and not file.size and file.path in self.last.files and waits_as("has been emptied"):
                return None
            if may_grow and waiting.ends_between_cells(storage, file) and waits_as("ends in the middle of a row"):
                return None
            record = self._measured(file, by, in_folders)
        except (DataError, OSError) as error:
            fault = error
        if storage.is_local and storage.stat(file.path) != file:
            # Its own time says nothing of how long this has gone on.
            if self.waits.allows(file.path, f"{location} is still changing"):
                return None
            raise DataError(self.waits.overdue(f"{location} is still changing"))
        if fault is None:
            return record
        sign = "has no footer yet" if format_of(file.name) == PARQUET else "has no end yet"
        if may_grow and waiting.ends_abruptly(storage, file) and waits_as(sign):
            return None
        raise fault

    def _wait_for_rewrite(self, files: dict[str, FileRecord]) -> None:
        """Raise TableUnfinishedError if rows are gone and others are on their way, since that is no loss yet."""
        gone = [path for path in self.last.files if path not in files]
        is_staged = any(path.startswith(f"{folder}/") for folder in self.listing.staging for path in gone)
        reason = "some of its files are gone, and their replacements are not finished"
        if gone and (self.waits.reasons or is_staged) and self.waits.allows(_REMOVALS, reason):
            raise TableUnfinishedError(f"{self.table.name}: {self.waits.message}; try again later", self.table.name)
