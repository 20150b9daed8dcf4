"""Finds the data files that a path, a folder or a glob stands for, by the conventions of pyarrow and Spark."""

import glob
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from dq_assets.engines.remote.files import RemoteFile
from dq_assets.model.errors import DataError
from dq_assets.model.values import listing
from dq_assets.tables.files.text_files import open_text

logger = logging.getLogger(__name__)

PARQUET, CSV, JSON_LINES = "Parquet", "CSV", "JSON Lines"
# A file with any other name, such as Hive's 000000_0, is read as Parquet.
_FORMATS = {".csv": CSV, ".tsv": CSV, ".txt": CSV, ".jsonl": JSON_LINES, ".ndjson": JSON_LINES, ".json": JSON_LINES}
SURELY_DATA = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson")
# In a folder, these are data if it has nothing better, in this order, or if they begin as its data does.
PERHAPS_DATA = (".json", ".txt")
_NOTES = (".md", ".rst", ".pdf", ".html", ".log", ".yaml", ".yml", ".crc", ".md5", ".sha256")
_NOTE_NAMES = ("readme", "license", "manifest", "thumbs.db", "desktop.ini")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_HEADER_CHARACTERS = 10_000
_HIDDEN = ("_", ".")
TABLE_MARKS = {"_delta_log": "a Delta", "metadata/*.metadata.json*": "an Iceberg", ".hoodie": "a Hudi"}


@dataclass(frozen=True)
class DataFiles:
    format: str
    paths: list[str]
    # A glob that matches exactly these files, if there is one.
    pattern: str | None
    # For each `key=value` folder name, the value of each file, as text.
    partitions: dict[str, list[str | None]] = field(default_factory=dict)
    # One for each path, if they are in a bucket.
    remote: Sequence[RemoteFile] = ()


def find_files(table: str, given: Path) -> DataFiles:
    if given.is_file():
        return DataFiles(_only_format(table, given, [str(given)]), [str(given)], glob.escape(str(given)))
    if given.is_dir():
        base, paths = given, _in_folder(table, given)
        pattern = str(Path(glob.escape(str(given)), "**", f"*{Path(paths[0]).suffix}"))
        matched = _matches(pattern)
    else:
        base, pattern = Path(*takewhile(lambda part: not glob.has_magic(part), given.parts)), str(given)
        paths = matched = _matches(pattern)
        _refuse_table_folders(table, base, paths)
        if not any(part.startswith(_HIDDEN) for part in given.relative_to(base).parts):
            paths = without_hidden(base, paths)
        if not paths:
            raise DataError(f"no file matches {given}, given for {table}; check the path")
    exact = pattern if matched == paths else None
    return DataFiles(_only_format(table, given, paths), paths, exact, folder_partitions(base, paths))


def suffix(path: str) -> str:
    # Here and below, a Path for each of many small files would cost more than reading their footers.
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]  # noqa: PTH122


def _folders(paths: list[str]) -> list[Path]:
    """Return each file's folder."""
    folder = cache(Path)
    return [folder(os.path.split(path)[0]) for path in paths]


def format_of(path: str) -> str:
    return _FORMATS.get(suffix(path), PARQUET)


def _matches(pattern: str) -> list[str]:
    return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path))  # noqa: PTH113, PTH207


def _only_format(table: str, given: Path, paths: list[str]) -> str:
    if spreadsheets := [path for path in paths if suffix(path) in _SPREADSHEETS]:
        raise DataError(f"{spreadsheets[0]} is a spreadsheet; save it as CSV in UTF-8")
    first = format_of(next((path for path in paths if suffix(path) in SURELY_DATA), paths[0]))
    if others := [path for path in paths if format_of(path) != first]:
        raise DataError(
            f"{given}, given for {table}, has {first} files and also {listing(others)}, which would go unread; "
            "convert those, or give a glob that leaves them out"
        )
    return first


def _in_folder(table: str, folder: Path) -> list[str]:
    import pyarrow.dataset as ds  # slow to import, and a single file does not need it

    try:
        # With a schema, no file is opened. Hidden files are listed too, so that they can be reported.
        found = sorted(ds.dataset(folder, schema=pa.schema([]), ignore_prefixes=[]).files)
    except OSError as error:
        raise DataError(f"{folder}, given for {table}, cannot be listed: {error}") from None
    _refuse_table_folders(table, folder, found)
    visible = without_hidden(folder, [str(Path(path)) for path in found])
    kept = [path for path in visible if not _is_note(Path(path))]
    for doubtful in reversed(PERHAPS_DATA):
        if surer := [path for path in kept if suffix(path) != doubtful]:
            kept = [path for path in kept if suffix(path) != doubtful or _begins_like(path, surer[0])]
    if not kept:
        raise DataError(f"no file matches {folder}, given for {table}: it holds no Parquet, CSV or JSON Lines file")
    if notes := sorted(set(visible) - set(kept)):
        logger.warning("%s: these were taken for notes, and not read: %s", folder, listing(notes))
    return kept


def _begins_like(path: str, data: str) -> bool:
    """Say whether a text file starts with a data file's header, or with a record that has the same first key."""

    def start(file: str) -> str:
        with open_text(file) as text:
            line: str = text.readline(_HEADER_CHARACTERS)
        return line.strip() if format_of(file) == CSV else "".join(line.partition(":")[0].split())

    try:
        return format_of(path) == format_of(data) and start(path) == start(data)
    except DataError:  # a note may be in any encoding
        return False


def _is_note(path: Path) -> bool:
    is_marker = suffix(path.name) not in SURELY_DATA and not path.stat().st_size
    return is_marker or is_note_name(path.name)


def is_note_name(name: str) -> bool:
    return suffix(name) in _NOTES or name.lower() in _NOTE_NAMES


def without_hidden(base: Path, paths: list[str]) -> list[str]:
    """Drop writers' own files, such as _SUCCESS and _temporary. As in Spark, _key=1 is a partition and stays."""

    @cache
    def is_hidden(folder: Path) -> bool:
        return any(name.startswith("." if "=" in name else _HIDDEN) for name in folder.relative_to(base).parts)

    pairs = zip(paths, _folders(paths), strict=True)
    hidden = {path for path, folder in pairs if os.path.split(path)[1].startswith(_HIDDEN) or is_hidden(folder)}
    if like_data := sorted(path for path in hidden if suffix(path) in SURELY_DATA):
        logger.warning("%s: names that start with _ or . are not data, so not read: %s", base, listing(like_data))
    return [path for path in paths if path not in hidden]


def _refuse_table_folders(table: str, base: Path, paths: list[str]) -> None:
    """Raise DataError for a table format's folder, whose files also hold deleted and uncommitted rows."""
    top = base.absolute()
    while "=" in top.name or top.name == "data":
        top = top.parent
    inside = {folder.absolute() for folder in set(_folders(paths))}
    for folder in sorted({one for start in inside for one in (start, *start.parents) if one.is_relative_to(top)}):
        for mark, kind in TABLE_MARKS.items():
            if any(folder.glob(mark)):
                raise table_folder_error(table, str(folder), kind)


def table_folder_error(table: str, folder: str, kind: str) -> DataError:
    return DataError(
        f"{folder}, given for {table}, is the folder of {kind} table, whose files may hold deleted rows; "
        "read it through a source in dq.yaml, or give its rows as a frame"
    )


def folder_partitions(base: Path, paths: list[str]) -> dict[str, list[str | None]]:
    """Return each file's value for each `key=value` folder below `base`, as text."""
    folders = list(map(cache(lambda folder: folder.relative_to(base)), _folders(paths)))
    keys = {folder: [part.partition("=")[0] for part in folder.parts if part.find("=") > 0] for folder in set(folders)}
    if not any(keys.values()):
        return {}
    import pyarrow.dataset as ds

    values = {}
    for path, folder in zip(paths, folders, strict=True):
        if folder in values:
            continue
        if sorted(keys[folder]) != sorted(set(keys[folders[0]])):
            raise DataError(
                f"{paths[0]} and {path} do not lie in the same key=value folders, each named once; "
                "move one, or give a glob that leaves it out"
            )
        names = pa.schema([(key, pa.string()) for key in keys[folder]])
        # The parser decodes %2F, and reads __HIVE_DEFAULT_PARTITION__ as NULL.
        try:
            values[folder] = ds.get_partition_keys(ds.HivePartitioning(names).parse(f"{folder.as_posix()}/file"))
        except pa.ArrowException:
            raise DataError(f"{path}: a folder's name is not text in the UTF-8 encoding; rename it") from None
        if set(values[folder]) != set(keys[folder]):
            raise DataError(f"{path}: the key in a folder's name is escaped with %; rename it")
    return {key: [values[folder][key] for folder in folders] for key in keys[folders[0]]}
