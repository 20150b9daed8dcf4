"""Base classes for sources without snapshots, in which a version is a table's content, compared by partition."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.relation import Relation, empty
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, Load, Span, UntracedVersion, at_version
from dq_assets.tables.file_history import FileHistory, Sought
from dq_assets.tables.registry import SourceRequest
from dq_assets.tables.sql.content import Content, Digest, PartitionScheme
from dq_assets.tables.sql.observations import Observation, Observations

_PROPERTY = re.compile(r"""(?<![\w.])((?:dq\.\w+)|owner|tier|domain)\s*[=:]\s*["']?([^\s,;"']*[^\s,;"'.])""", re.I)


@dataclass(frozen=True)
class ContentVersion(UntracedVersion, ABC):
    name: str
    content: Content
    observations: Observations
    column_ids: ClassVar[Mapping[str, str]] = {}
    renamed_columns: ClassVar[Mapping[str, str]] = {}
    partitioning: ClassVar[None] = None
    partition_columns: ClassVar[list[str]] = []

    @property
    def version(self) -> str:
        return self.content.version

    @property
    def checkpoint(self) -> str:
        return self.version

    @property
    def schema(self) -> pa.Schema:
        return self.content.arrow_schema

    @property
    def properties(self) -> Mapping[str, str]:
        comment = self.content.entry.comment or ""
        return {"comment": comment, **dict(_PROPERTY.findall(comment))}

    def require_readable(self) -> None:
        """Do nothing, since the scan that opened the table has already read it."""

    @property
    def _origin(self) -> exp.Expr:
        return at_version(self.name, int(self.version))

    @abstractmethod
    def rows(self, span: Span | None = None) -> Relation: ...

    def partition_keys(self, table: TableSpec) -> set[str] | None:
        """Return the keys of the partitions that the scan found rows in, or None if it did not divide them so."""
        parts = self.content.parts
        keys = {key for key, digest in parts.items() if digest.rows}
        if by := table.partition_by:
            is_divided = self.content.layout == PartitionScheme(by, table.zone).key and parts.keys() != {WHOLE}
            return keys if is_divided and not table.is_pii(by.column) else None
        return {WHOLE} if keys else set()

    def _last(self, expected: Digest) -> Relation | None:
        """Return the rows that were stored last if they have exactly this digest, and otherwise None."""
        return None

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        now, then = self.content, self.observations.content(self.content.entry.name, checkpoint)
        if checkpoint == self.checkpoint:
            return Changes(empty(self.name, self.schema))
        if then is None or then.arrow_schema != self.schema:
            return Changes(self.rows(), everything=True, note="what changed is not known, so every row was read")
        if now.total.rows > then.total.rows and (appended := self._last(now.total - then.total)):
            return Changes(appended)
        changed = {key for key in {*now.parts, *then.parts} if now.parts.get(key) != then.parts.get(key)}
        if table.partition_by is None and not now.total.rows:
            return Changes(self.rows(), self._blank(then.total.rows), blank=True)
        if table.partition_by is None or then.layout != now.layout or WHOLE in changed:
            return Changes(self.rows(), everything=True)
        partitions = {key: Partition.from_key(key, table.zone) for key in sorted(changed)}
        filled = [one for key, one in partitions.items() if key in now.parts]
        shrunk = [one for key, one in partitions.items() if key in then.parts]
        gone = sum(then.parts[key].rows for key in changed if key not in now.parts)
        rows = self.rows(Span(table.partition_by, filled))
        known = None if table.is_pii(table.partition_by.column) else sorted(filled)
        count = sum(now.parts[key].rows for key in changed if key in now.parts)
        return Changes(rows, self._blank(gone) if gone else None, shrunk, count=count, partitions=known, blank=True)

    def _blank(self, count: int) -> Relation:
        """Return rows of NULLs that stand for deleted rows, of which only the number is known."""
        numbers = exp.Table(this=sql.call("range", sql.literal(count)))
        return Relation(self.name, sql.select(source=numbers), pa.schema([])).project(self.schema)

    def loads(self, since: str | None = None) -> list[Load]:
        return []

    def commit_times(self) -> list[datetime]:
        return list(self.observations.of(self.content.entry.name).times)

    def file_history(self, sought: Sought, batch_ids: Iterable[str]) -> FileHistory | None:
        return None

    def foreign_commits_since(self, version: str, own: Container[str]) -> int:
        return int(version != self.version)


class ContentSource(ABC):
    """A source that notices changes by scanning tables, and scans a table again only once its last scan is stale."""

    def __init__(self, request: SourceRequest, old_folder: Path) -> None:
        self._name, self._spec_of = request.name, request.spec_of
        self._observations = Observations(request.shared, old_folder)

    @abstractmethod
    def _own_name(self, table: str) -> str:
        """Return the table's name inside the source, under which its scans are recorded."""

    def _layout(self, table: str) -> PartitionScheme:
        spec = self._spec_of(table)
        return PartitionScheme(spec.partition_by, spec.zone) if spec else PartitionScheme()

    def _still_valid(self, tables: Sequence[str], file_token: str, *, afresh: bool = False) -> dict[str, Observation]:
        """Return the observations made under this token and today's layout. `afresh` drops all that can expire."""
        observed, now = self._observations.of_each(map(self._own_name, tables)), datetime.now(UTC)
        return {
            table: seen
            for table in tables
            if (seen := observed[self._own_name(table)]).file_token == file_token
            and seen.layout == self._layout(table).key
            and (seen.expires_at is None or (not afresh and now < seen.expires_at))
        }

    def _note_unread(self, table: str, file_token: str, change_token: str, expires_at: datetime | None = None) -> None:
        """Record that a scan failed, so that it is not tried again under the same token."""
        name, layout = self._own_name(table), self._layout(table).key
        self._observations.amend(
            name, file_token=file_token, layout=layout, change_token=change_token, expires_at=expires_at, readings=None
        )
