"""Reads commits from a Delta log, since `deltalake` does not say which files a commit touched."""

import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dq_assets.tables.commit_log import writer_in
from dq_assets.tables.delta.storage import Storage
from dq_assets.tables.iceberg.catalog.listing import THREADS

LOG_FOLDER = "_delta_log"
_COMMIT = re.compile(r"\d{20}\.json")
# As Spark and delta-rs spell them, once case and underscores are gone.
_COPIED_ROWS = ("numcopiedrows", "numtargetrowscopied")


def folded(values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the mapping with its keys in lower case and without underscores, since writers spell them differently."""
    return {name.replace("_", "").lower(): value for name, value in (values or {}).items()}


def file_key(path: str, deletion_vector: Mapping[str, Any] | None) -> str:
    """Return a key for a file and its deletion vector, since under another vector the file holds other rows."""
    vector = folded(deletion_vector)
    return f"{path} {vector['pathorinlinedv']} {vector.get('offset') or 0}" if vector else path


@dataclass(frozen=True)
class FileAction:
    path: str
    partition: Mapping[str, str | None]
    rows: int | None
    has_vector: bool


@dataclass(frozen=True)
class LogCommit:
    at: datetime
    operation: str
    added: Mapping[str, FileAction]
    removed: Mapping[str, FileAction]
    changes_data: bool
    # Whether its rows take the place of all others, so that none of them was carried over. The log alone cannot
    # tell that from an overwrite of some partitions, which `DeltaSnapshot.commits` does.
    replaces: bool
    copied_rows: int
    writer: str | None = None

    @property
    def loaded_rows(self) -> int | None:
        """Return how many rows the commit inserted or updated, or None if its writer did not count them."""
        if not self.changes_data or self.operation in ("DELETE", "RESTORE"):
            return 0
        counts = [file.rows for file in self.added.values() if not file.has_vector]
        return None if None in counts else max(sum(filter(None, counts)) - self.copied_rows, 0)


def _files(actions: Sequence[Mapping[str, Any]]) -> dict[str, FileAction]:
    return {
        file_key(action["path"], action.get("deletionVector")): FileAction(
            action["path"],
            action.get("partitionValues") or {},
            json.loads(action.get("stats") or "{}").get("numRecords"),
            bool(action.get("deletionVector")),
        )
        for action in actions
    }


class Log:
    def __init__(self, storage: Storage, table: str) -> None:
        self._storage, self._folder = storage, f"{table}/{LOG_FOLDER}"
        self._commits: dict[int, LogCommit] = {}

    def versions(self) -> list[int]:
        """Return the versions whose commits have not been cleaned up, oldest first."""
        return sorted(int(name[:20]) for name in self._storage.names(self._folder) if _COMMIT.fullmatch(name))

    def change_token(self) -> str:
        """Return the newest commit's number, time and size. A table that is made again counts from 0 again."""
        newest = self._storage.last_file(self._folder, _COMMIT)
        return f"{int(newest.base_name[:20])}:{newest.mtime_ns}:{newest.size}" if newest else ""

    def ends_at(self, change_token: str) -> bool:
        """Return whether the commit after this token's is absent, as it also is if it was dropped or cleaned up."""
        return self._storage.is_absent(self._location(int(change_token.partition(":")[0]) + 1))

    def commits(self, versions: Sequence[int]) -> list[LogCommit]:
        unread = [version for version in versions if version not in self._commits]
        with ThreadPoolExecutor(THREADS) as pool:
            self._commits.update(zip(unread, pool.map(self._read, unread), strict=True))
        return [self._commits[version] for version in versions]

    def _location(self, version: int) -> str:
        return f"{self._folder}/{version:020}.json"

    def _read(self, version: int) -> LogCommit:
        with self._storage.open(self._location(version)) as file:
            actions = [json.loads(line) for line in file.read().splitlines() if line.strip()]
        adds, removes, infos = (
            [one[kind] for one in actions if one.get(kind)] for kind in ("add", "remove", "commitInfo")
        )
        info = infos[0] if infos else {}
        operation, parameters = str(info.get("operation", "")), info.get("operationParameters") or {}
        overwrites = parameters.get("mode") == "Overwrite" or "REPLACE TABLE" in operation
        metrics = folded(info.get("operationMetrics"))
        milliseconds = info.get("inCommitTimestamp") or info.get("timestamp")
        return LogCommit(
            datetime.fromtimestamp(milliseconds / 1000, UTC)
            if milliseconds
            else self._storage.info(self._location(version)).mtime,
            operation,
            _files(adds),
            _files(removes),
            changes_data=any(action.get("dataChange", True) for action in adds + removes),
            replaces=bool(removes) and overwrites and parameters.get("predicate") in (None, "[]"),
            copied_rows=sum(int(metrics.get(name) or 0) for name in _COPIED_ROWS),
            writer=writer_in(info),
        )
