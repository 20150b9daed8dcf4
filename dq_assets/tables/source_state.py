"""Defines what a source remembers between runs, on any machine. The workspace keeps it in the store."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import NamedTuple, Protocol

# Under this and a table's folded name, a source says why it has not read all the table's rows. Statuses show that.
UNREAD_KEY = "unread "
# Likewise, if the last scan read only recent rows: when the older ones were compared, in ISO format.
COMPARED_KEY = "compared "


class LastAudit(NamedTuple):
    version: str | None = None
    loads: tuple[datetime, ...] = ()


class StateTransaction(Protocol):
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Return the values of those keys that have one."""

    def put(self, key: str, value: str) -> None: ...

    def remove(self, key: str) -> None: ...

    def last_audit(self, table: str) -> LastAudit: ...

    def is_held(self, table: str) -> bool: ...

    def request_review(self, table: str) -> bool:
        """Have the table's next audit judge its serious findings again. Returns whether it has any."""


class SourceState(Protocol):
    def transaction(self, *, writes: bool) -> AbstractContextManager[StateTransaction]:
        """Open a transaction on the state. Writers take turns, so keep it short."""


class UnsavedState:
    """A source's state that is kept only in memory, for work that has no store, such as linting."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def transaction(self, *, writes: bool) -> AbstractContextManager[StateTransaction]:
        return nullcontext(self)

    def get(self, keys: Collection[str]) -> dict[str, str]:
        return {key: self._values[key] for key in keys if key in self._values}

    def put(self, key: str, value: str) -> None:
        self._values[key] = value

    def remove(self, key: str) -> None:
        self._values.pop(key, None)

    def last_audit(self, table: str) -> LastAudit:
        return LastAudit()

    def is_held(self, table: str) -> bool:
        return False

    def request_review(self, table: str) -> bool:
        return False
