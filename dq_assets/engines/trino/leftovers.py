"""Scratch tables that a process did not live to drop."""

import re
from contextlib import closing
from datetime import UTC, datetime

from sqlglot import exp

from dq_assets.engines.base import SCRATCH_NAMESPACE, EngineChoice
from dq_assets.engines.trino.client import Client
from dq_assets.engines.trino.options import read_options
from dq_assets.model import sql

_NAME = re.compile(r"t(\d+)_[0-9a-f]{32}")


def drop_scratch_tables(choice: EngineChoice, before: datetime, *, dry_run: bool) -> int:
    """Those made before this moment. Returns how many."""
    options = read_options(choice.options)
    catalog = options.scratch_catalog or options.catalog
    listing = exp.table_("tables", "information_schema", catalog, quoted=True)
    own = sql.compare(sql.column("table_schema"), exp.EQ, sql.literal(SCRATCH_NAMESPACE))
    with closing(Client(options, UTC, show_values=False)) as client:
        names = client.run(sql.select(sql.column("table_name"), source=listing, where=own)).column(0).to_pylist()
        old = [name for name in names if (match := _NAME.fullmatch(name)) and int(match[1]) < before.timestamp()]
        for name in () if dry_run else old:
            table = exp.table_(name, SCRATCH_NAMESPACE, catalog, quoted=True)
            client.run(exp.Drop(tables=[table], kind="TABLE", exists=True))
    return len(old)
