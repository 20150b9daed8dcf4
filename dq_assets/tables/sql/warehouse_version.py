"""A warehouse's table as it was last measured, and what changed in it since an earlier scan."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.engines.warehouse.adapter import Adapter, ListedTable
from dq_assets.engines.warehouse.engine import WarehouseEngine
from dq_assets.model import sql
from dq_assets.model.queries.relation import Relation, RemoteTable, Stream, leaf
from dq_assets.model.records.discovered import CATALOG_KEY, VIEW_READS
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, Span
from dq_assets.tables.sql.content import Content, Digest, compared
from dq_assets.tables.sql.scanned import ScannedVersion


@dataclass(frozen=True)
class WarehouseVersion(ScannedVersion):
    source: str
    listed: ListedTable
    choice: EngineChoice
    # It builds SQL here, and never connects.
    adapter: Adapter

    @cached_property
    def _everything(self) -> Relation:
        def batches() -> Iterator[pa.RecordBatch]:
            with closing(WarehouseEngine(self.choice, UTC)) as engine:
                yield from (batch.cast(self.schema) for batch in engine.stream(self._everything.select()))

        adapter, listed = self.adapter, self.listed
        values = tuple(map(adapter.readable, self.schema))
        remote = RemoteTable(adapter.server, adapter.catalog, listed.namespace, listed.table, self.schema, values)
        return Relation(self.name, leaf(Stream(self._origin, self.schema, batches, remote=lambda: remote)), self.schema)

    @property
    def properties(self) -> Mapping[str, str]:
        reads = [f"{self.source}.{name}" for name in self.listed.reads]
        return {**super().properties, CATALOG_KEY: json.dumps(list(self.listed.key)), VIEW_READS: json.dumps(reads)}

    def _row_hash(self) -> exp.Expr:
        return self.adapter.row_hash(self.schema)

    def rows(self, span: Span | None = None) -> Relation:
        """Return the rows. Those of scanned partitions are also bounded by the watermark, so that its index serves."""
        rows, window = super().rows(span), self.content.window
        keys = [one.key for one in span.partitions] if span else []
        if not (span and keys and window and set(keys) <= set(window.read)):
            return rows
        if window.column.lower() == span.partitioning.column.lower():
            return rows
        since = min(window.since, *(window.earliest.get(key, window.since) for key in keys))
        return rows.filter(window.model_copy(update={"since": since}).contains(rows))

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        then = self.observations.content(self.content.entry.name, checkpoint)
        changes = self._past_watermark(then, table, engine) if then and checkpoint != self.checkpoint else None
        changes = changes or super().changes_since(checkpoint, table, engine)
        notes = [changes.note, self._coverage(table, everything=changes.everything)]
        return replace(changes, note="; ".join(filter(None, notes)) or None)

    def _past_watermark(self, then: Content, table: TableSpec, engine: Engine) -> Changes | None:
        """Return the changes if digests prove that they all lie past the earlier watermark, and otherwise None."""
        now, rows = self.content, self.rows()
        before, after = then.window, now.window
        if not (before and before.newest and after and after.newest) or before.column != after.column:
            return None
        if then.arrow_schema != self.schema or then.layout != now.layout:
            return None
        if table.partition_by and all(now.parts.get(key) == digest for key, digest in then.parts.items()):
            return None  # the new partitions are the new rows

        def digest(some: Relation) -> Digest:
            return Digest.of(some, self.hash_sum, engine.run)

        column = rows.column(after.column)
        later = rows.filter(
            sql.all_of(compared(column, exp.GT, before.newest), compared(column, exp.LTE, after.newest))
        )
        if now.total.rows > then.total.rows and digest(later) == now.total - then.total:
            return Changes(later, count=now.total.rows - then.total.rows)
        if table.partition_by or not now.total.rows:
            return None
        recent = rows.filter(before.contains(rows))
        if now.total - digest(recent) != then.total - sum(before.parts.values(), Digest()):
            return None
        gone = self._blank(max(then.total.rows - now.total.rows, 0))
        note = f"the rows in the overlap of {column.name} changed, so they were read again"
        return Changes(recent, gone, note=note, blank=True)

    def _coverage(self, table: TableSpec, *, everything: bool) -> str | None:
        """Return what the last scan left out, or why it could leave out nothing."""
        window, read = self.content.window, self.content.older_rows_read
        if table.loaded_at and not (window and window.is_watermark) and not read:
            return f'loaded_at is not used, since "{table.loaded_at.column}" is no column of valid dates, or is pii'
        if everything or window is None or read is None:
            return None
        return f"covers rows with a recent {window.column}; older rows were last compared {read:%Y-%m-%d %H:%M} UTC"
