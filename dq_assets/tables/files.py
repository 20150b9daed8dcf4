"""Plain files as relations, read by the engine where they lie."""

import glob
import os
from pathlib import Path
from typing import Any

from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.footers import FooterStatistics
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.relation import ParquetFiles, Relation, leaf
from dq_assets.tables.frames import open_frame


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def open_data(name: str, data: Any, engine: Engine) -> Relation:
    """`data` is a path, a folder, a glob or a frame."""
    if not is_path(data):
        return open_frame(name, data)
    pattern = str(Path(data).expanduser())
    if Path(pattern).is_dir():
        pattern = str(Path(glob.escape(pattern), "**", "*.parquet"))
    paths = [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not paths:
        raise DataError(f"no file matches {pattern}, given for {name}; check the path")
    statistics = FooterStatistics(paths)
    statistics.rows  # noqa: B018 - reads every footer, so that a bad file is named now
    rows = leaf(ParquetFiles(exp.Table(this=sql.call("read_parquet", sql.literal(pattern))), paths))
    return Relation(name, rows, engine.describe(sql.select(source=rows)), statistics)
