"""Finds the Parquet files that a URL in a bucket stands for, as `folders.py` does for a path on a disk."""

import glob
import os
import re
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from dq_assets.model.errors import DataError
from dq_assets.model.limits import Limits
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.values import listing
from dq_assets.tables.files import folders
from dq_assets.tables.files.folders import PARQUET, DataFiles

if TYPE_CHECKING:
    from dq_assets.tables.file_folders.storage import Bucket, Entry

# Keys come from the client's own default chain.
_VARIABLES = {
    "s3.endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "s3.region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
}


def is_url(data: object) -> bool:
    return isinstance(data, str) and bool(re.match(r"(?!file:)\w+://[^/]", data))


def find_objects(table: str, url: str, limits: Limits) -> DataFiles:
    """Return the files of an object, a folder or a glob in a bucket, or raise DataError."""
    # These load Arrow's and fsspec's file systems, which a local file does not need.
    from fsspec.utils import glob_translate

    from dq_assets.tables.file_folders.storage import Bucket, open_storage, remote_files, storage_errors

    scheme, _, rest = url.partition("://")
    name, *parts = rest.rstrip("/").split("/")
    options = {key: value for key, names in _VARIABLES.items() for one in names[::-1] if (value := os.getenv(one))}
    bucket = open_storage(table, Path(), f"{scheme}://{name}", options, limits.wait)
    assert isinstance(bucket, Bucket)
    given, base = "/".join(parts), "/".join(takewhile(lambda part: not glob.has_magic(part), parts))
    with storage_errors(table):
        if given and (found := bucket.glance([given])):
            paths, base = [given], given.rpartition("/")[0]
        else:
            found = [entry for entry in bucket.tree(base, lambda folder: True) if not entry.is_folder]
            pattern = re.compile(glob_translate(given) if given != base else "")
            paths = [entry.path for entry in found if pattern.match(entry.path) and _may_be_data(entry)]
            _refuse_table_folders(table, bucket, base, found)
            paths = folders.without_hidden(Path(base), paths)
    if not paths:
        raise DataError(f"no file matches {without_secrets(url)}, given for {table}; check the path")
    if texts := [path for path in paths if folders.format_of(path) != PARQUET]:
        raise DataError(
            f"{without_secrets(url)}, given for {table}, has text files, such as {listing(texts, 3)}; in a bucket only "
            "Parquet is read this way, so download them, leave them out with a glob, or use a source with type: files"
        )
    remote, stamps = remote_files(table, bucket), {entry.path: entry.stamp for entry in found}
    files = [remote.file(f"{bucket.root}/{path}", stamps[path]) for path in paths]
    partitions = folders.folder_partitions(Path(base), paths)
    return DataFiles(PARQUET, [file.location for file in files], None, partitions, files)


def _may_be_data(file: "Entry") -> bool:
    return folders.suffix(file.name) in folders.SURELY_DATA or (file.size > 0 and not folders.is_note_name(file.name))


def _refuse_table_folders(table: str, bucket: "Bucket", base: str, below: list["Entry"]) -> None:
    """Raise DataError if the folder has an Iceberg, Delta or Hudi table in it, or is a part of one."""
    top = base
    while "=" in (name := top.rpartition("/")[2]) or name == "data":
        top = top.rpartition("/")[0]
    above = bucket.entries(top) + bucket.entries(f"{top}/metadata".lstrip("/")) if top != base else []
    for path in (PurePosixPath(entry.path) for entry in (*above, *below)):
        for mark, kind in folders.TABLE_MARKS.items():
            if marked := next((one for one in (path, path.parent) if one.parts and one.match(mark)), None):
                folder = "/".join((bucket.root, *marked.parts[: -len(mark.split("/"))]))
                raise folders.table_folder_error(table, folder, kind)
