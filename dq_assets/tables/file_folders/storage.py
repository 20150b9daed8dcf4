"""Lists and fetches files, on a disk or in a bucket. Paths are relative to the source's folder."""

import os
import posixpath
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Protocol
from urllib.parse import unquote

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileType

from dq_assets.engines.remote.files import REQUESTS_AT_ONCE, RemoteFile, RemoteFiles, at_once
from dq_assets.engines.scratch import scratch_folder
from dq_assets.model.errors import DataError, TableMovedError
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.tables.base import local_path

_SCHEMES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss")
_OPTIONS = ("s3.", "client.", "gcs.", "adls.")
_BILLION = 10**9
_COPIED_BYTES = 2**22


@dataclass(frozen=True)
class Entry:
    path: str
    is_folder: bool = False
    size: int = 0
    modified_ns: int = 0
    # When it last changed in any way. On a disk, no program can set this back, as `cp -p` does with the other.
    changed_ns: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def stamp(self) -> str:
        """Return text that changes whenever the file is written."""
        return f"{self.size} {self.modified_ns} {self.changed_ns}"

    @property
    def modified(self) -> datetime:
        return datetime.fromtimestamp(self.modified_ns / _BILLION, UTC)

    @property
    def tick(self) -> float:
        """Return the seconds within which a second write could be given the same times."""
        return 0.02 if self.changed_ns % _BILLION else 2


class Storage(Protocol):
    root: str
    # If so, a file can be read in place, and can also be seen before it is whole.
    is_local: bool

    def require_root(self) -> None:
        """Raise OSError unless the source's folder is there."""

    def entries(self, folder: str) -> list[Entry]:
        """Return what lies right in a folder, or an empty list if there is no such folder."""

    def tree(self, folder: str, enters: Callable[[Entry], bool]) -> Iterator[Entry]:
        """Yield what lies in a folder, and in each folder below it that `enters` accepts."""

    def stat(self, path: str) -> Entry | None: ...

    def open(self, path: str) -> pa.NativeFile: ...


class Disk:
    is_local = True

    def __init__(self, root: Path) -> None:
        self.root, self._root = str(root), root

    def require_root(self) -> None:
        os.scandir(self.root).close()

    def entries(self, folder: str) -> list[Entry]:
        try:
            names = os.listdir(self._root / folder)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [entry for name in sorted(names) if (entry := self.stat(f"{folder}/{name}".lstrip("/")))]

    def tree(self, folder: str, enters: Callable[[Entry], bool]) -> Iterator[Entry]:
        for entry in self.entries(folder):
            yield entry
            if entry.is_folder and enters(entry):
                yield from self.tree(entry.path, enters)

    def stat(self, path: str) -> Entry | None:
        location = f"{self.root}/{path}"
        try:
            found = own = os.lstat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not S_ISREG(own.st_mode) and not S_ISDIR(own.st_mode):
            with suppress(OSError):  # a broken link stands as a file, so that reading it fails
                found = Path(location).stat()
                if not S_ISREG(found.st_mode) and (not S_ISDIR(found.st_mode) or self._leads_back(path)):
                    return None
        changed = max(own.st_ctime_ns, found.st_ctime_ns)
        return Entry(path, S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns, changed)

    def _leads_back(self, link: str) -> bool:
        target = (self._root / link).resolve()
        return any((self._root / above).resolve().is_relative_to(target) for above in Path(link).parents)

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(f"{self.root}/{path}")


class Bucket:
    is_local = False

    def __init__(self, url: str, options: Mapping[str, str], wait: timedelta) -> None:
        from pyiceberg.io.pyarrow import PyArrowFileIO  # slow to import, and a disk does not need it

        seconds = wait.total_seconds()
        properties = {"s3.connect-timeout": str(min(seconds, 10)), "s3.request-timeout": str(seconds), **options}
        if "s3.endpoint" in properties and "client.region" not in properties:
            # With no region, AWS would be asked about a bucket that is not there.
            properties.setdefault("s3.region", os.environ.get("AWS_REGION") or "us-east-1")
        self.root = url
        scheme, bucket, self._prefix = PyArrowFileIO.parse_location(url, properties)
        self._system = PyArrowFileIO(properties).fs_by_scheme(scheme, bucket)

    def require_root(self) -> None:
        self._system.get_file_info(FileSelector(self._prefix))

    def _entry(self, found: FileInfo) -> Entry:
        path, moment = found.path.removeprefix(self._prefix).strip("/"), found.mtime_ns or 0
        return Entry(path, found.type == FileType.Directory, found.size or 0, moment, moment)

    def _list(self, folder: str, *, recursive: bool) -> list[Entry]:
        selector = FileSelector(f"{self._prefix}/{folder}".rstrip("/"), allow_not_found=True, recursive=recursive)
        return sorted(map(self._entry, self._system.get_file_info(selector)), key=lambda entry: entry.path)

    def entries(self, folder: str) -> list[Entry]:
        return self._list(folder, recursive=False)

    def tree(self, folder: str, enters: Callable[[Entry], bool]) -> Iterator[Entry]:
        entered = {folder}
        for entry in self._list(folder, recursive=True):  # one request for each 1,000 objects, whatever their folders
            if entry.folder in entered:
                yield entry
                if entry.is_folder and enters(entry):
                    entered.add(entry.path)

    def stat(self, path: str) -> Entry | None:
        return next((entry for entry in self.entries(path.rpartition("/")[0]) if entry.path == path), None)

    def open(self, path: str) -> pa.NativeFile:
        return self._system.open_input_file(f"{self._prefix}/{path}")

    def glance(self, paths: Sequence[str]) -> list[Entry]:
        """Return the objects at these paths, and perhaps others. Their times may be cut to whole seconds."""
        if len(paths) > REQUESTS_AT_ONCE:
            return self._list(posixpath.commonpath(list(map(posixpath.dirname, paths))), recursive=True)
        found = at_once(self._system.get_file_info, [f"{self._prefix}/{path}" for path in paths])
        return [self._entry(one) for one in found if one.type == FileType.File]


def remote_files(subject: str, bucket: Bucket) -> RemoteFiles:
    """Return a reader of a bucket's objects, which are asked for by their locations and their entries' stamps."""

    def path_of(location: str) -> str:
        return location.removeprefix(f"{bucket.root}/")

    def require_unchanged(files: Sequence[RemoteFile]) -> None:
        with storage_errors(subject):
            now = {entry.path: entry for entry in bucket.glance([path_of(file.location) for file in files])}
        for file in files:
            entry, (size, modified_ns, _) = now.get(path_of(file.location)), map(int, file.stamp.split())
            if entry is None or entry.size != size or abs(entry.modified_ns - modified_ns) >= _BILLION:
                raise TableMovedError(f"{file.location} changed while it was being read; try again")

    def errors(location: str) -> AbstractContextManager[None]:
        return storage_errors(f"{subject}: {location}")

    return RemoteFiles(lambda location: bucket.open(path_of(location)), errors, require_unchanged)


def open_storage(subject: str, project: Path, path: str, options: Mapping[str, str], wait: timedelta) -> Storage:
    if unknown := [key for key in options if not key.startswith(_OPTIONS)]:
        raise DataError(
            f'{subject}: "{unknown[0]}" is not a storage option; write them like s3.endpoint and s3.access-key-id'
        )
    if local := local_path(unquote(path) if path.startswith("file:") else path):
        return Disk(Path(os.path.normpath(project / Path(local).expanduser())).absolute())
    if path.partition("://")[0] not in _SCHEMES:
        raise DataError(f"{subject}: {without_secrets(path)} cannot be listed; give a folder, or a URL like s3://lake")
    with storage_errors(subject):
        return Bucket(path.rstrip("/"), options, wait)


@contextmanager
def storage_errors(subject: str) -> Iterator[None]:
    """Turn a failure to list or read in the block into a DataError of one line, with no secret in it."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        cause = without_secrets(" ".join(str(error).split()))[:600].rstrip(".")
        raise DataError(f"{subject}: reading failed with {cause}; check the path, and the right to read it") from None


@contextmanager
def on_disk(storage: Storage, paths: Sequence[str], opened: Callable[[str], pa.NativeFile]) -> Iterator[list[str]]:
    """Yield the files' paths on this machine. Those in a bucket are copied, and errors still name the originals."""
    if storage.is_local:
        yield [f"{storage.root}/{path}" for path in paths]
        return
    with scratch_folder() as folder:
        # An object's key may hold "..", so only its last part names the copy.
        copies = {path: folder / str(number) / path.rpartition("/")[2] for number, path in enumerate(paths)}

        def fetch(path: str) -> None:
            copies[path].parent.mkdir()
            with opened(path) as original, copies[path].open("wb") as target:
                shutil.copyfileobj(original, target, _COPIED_BYTES)

        at_once(fetch, copies)
        try:
            yield list(map(str, copies.values()))
        except DataError as error:
            message = str(error)
            for path, copy in copies.items():
                message = message.replace(str(copy), f"{storage.root}/{path}")
            raise type(error)(message) from None
