"""Defines what a source can offer to make polls cheaper than `table_names` and `change_tokens` are."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol, runtime_checkable

# Every table is looked at in full this often, which leaves a minute of the promised 15 for the sensor's ticks.
ROUND = timedelta(minutes=14)


class Observation(NamedTuple):
    change_token: str
    # The catalog's own tag for its answer, if it gave one.
    etag: str | None = None


@runtime_checkable
class CatalogSource(Protocol):
    """A source whose catalog may need a request for each table and namespace."""

    def answers_for_all(self) -> bool:
        """Return whether one query gives every table's change token, so that no schedule is needed."""

    @property
    def requests(self) -> int:
        """Return how many requests this process has sent to the catalog."""

    def observe(self, table: str, last: Observation | None) -> Observation:
        """Ask for the table's change token, with a conditional request if `last` allows one."""

    def list_namespace(self, namespace: tuple[str, ...]) -> tuple[list[tuple[str, ...]], list[str]]:
        """Return the wanted namespaces and the tables that are directly in a namespace."""


@runtime_checkable
class LogSource(Protocol):
    """A source whose commits are numbered, so that it can ask just for the next one."""

    def probable_table_names(self) -> list[str]:
        """Return what `table_names` does, taking it that the tables of the last poll are still there."""

    def probable_tokens(
        self, tables: Sequence[str], audited: Mapping[str, str], now: datetime, deadline: float
    ) -> dict[str, str]:
        """Return what `change_tokens` does, though it may miss for a ROUND that an `audited` token's log is gone."""
