"""Imported once by the process that children are forked from, so that none of them pays for a first use."""

import gc
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.crashes import kills, writers  # noqa: F401
from tests.crashes.cases import CASES, write_project

for name in ("merge", "duckdb append"):
    with TemporaryDirectory() as folder:
        project = write_project(Path(folder), CASES[name])
        CASES[name].prepare(project)
        CASES[name].act(project)
del project
gc.collect()
gc.freeze()
