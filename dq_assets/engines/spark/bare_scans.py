"""DataFrames that only read local Parquet files. Copying the files is far cheaper than writing their rows again."""

import shutil
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from dq_assets.engines.spark.session import is_remote

# The driver copies alone, so beyond this a cluster writes faster.
MAX_BYTES = 4 * 2**30


def copy_files(frame: Any, folder: Path) -> list[str]:
    """The copies, or nothing if the frame is anything but all rows of its files."""
    if is_remote(frame.sparkSession) or frame.isStreaming or not _is_bare_scan(frame):
        return []
    addresses = [urlsplit(address) for address in frame.inputFiles()]
    if any(address.scheme != "file" for address in addresses):
        return []
    files = sorted(Path(unquote(address.path)) for address in addresses)
    if not all(file.is_file() and file.stat().st_size for file in files):
        return []
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        return []
    folder.mkdir()
    return [str(shutil.copyfile(file, folder / f"{number}.parquet")) for number, file in enumerate(files)]


def _is_bare_scan(frame: Any) -> bool:
    plan = frame._jdf.queryExecution().optimizedPlan()
    if _class_of(plan) != "LogicalRelation" or _class_of(relation := plan.relation()) != "HadoopFsRelation":
        return False
    options = relation.options()
    return bool(
        # Not a subclass, such as Delta's, which leaves out deleted rows.
        _class_of(relation.fileFormat()) == "ParquetFileFormat"
        and _class_of(relation.location()) == "InMemoryFileIndex"
        and relation.partitionSchema().isEmpty()
        and options.size() == options.contains("path")
        # A file that is named twice is read twice.
        and relation.location().rootPaths().size() == 1
    )


def _class_of(java_object: Any) -> str:
    return str(java_object.getClass().getSimpleName())
