"""Tells other systems of each batch, from the outbox: in order, at least once, and for as long as it takes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pkgutil import resolve_name

from dq_assets.integrations.base import DeliveryError, Feed, RefusedError, retry_at
from dq_assets.model.errors import RuleError
from dq_assets.store.database import TableBusyError
from dq_assets.store.outbox import Announcement
from dq_assets.workflows.workspace import Workspace

# By their key in dq.yaml. Each is imported on use.
FEEDS = {
    "openlineage": "dq_assets.workflows.openlineage:open_feed",
    "openmetadata": "dq_assets.workflows.openmetadata:open_feed",
}
PAGE = 500
OpenFeed = Callable[[Workspace], AbstractContextManager[Feed]]


def deliver_feeds(workspace: Workspace, now: datetime, deadline: float | None = None) -> list[str]:
    """Returns what could not be delivered, and why. `deadline` is a time of `time.monotonic`."""
    with ThreadPoolExecutor() as pool:  # so that one that hangs delays no other
        faults = pool.map(lambda name: _deliver(workspace, name, now, deadline), workspace.settings.feeds)
        return [fault for fault in faults if fault]


def _deliver(workspace: Workspace, name: str, now: datetime, deadline: float | None) -> str | None:
    with suppress(TableBusyError), workspace.store.lock(f"({name})", wait=0):  # else another process is delivering
        with workspace.store.read() as records:
            first = records.outbox.announcements(name, limit=1)
        if not first:
            return None
        open_feed: OpenFeed = resolve_name(FEEDS[name])
        try:
            with open_feed(workspace) as feed:
                error = _send_all(workspace, name, feed, now, deadline)
        except (DeliveryError, RuleError) as fault:
            error = str(fault)
        return error and f"{name} is failing, and what it has not taken is kept: {error}"
    return None


def _send_all(workspace: Workspace, name: str, feed: Feed, now: datetime, deadline: float | None) -> str | None:
    after, refusal = 0, None
    while True:
        with workspace.store.read() as records:
            letters = records.outbox.announcements(name, after=after, limit=PAGE)
        if not letters:
            return refusal
        for letter in letters:
            if deadline is not None and time.monotonic() > deadline:
                return refusal
            error, refused = letter.error, letter.refused
            if letter.next_at is None or letter.next_at <= now:
                fault = _send(workspace, feed, letter, now)
                error, refused = str(fault) if fault else None, isinstance(fault, RefusedError)
            if error and not refused:
                return error
            refusal = refusal or error
        after = letters[-1].number


def _send(workspace: Workspace, feed: Feed, letter: Announcement, now: datetime) -> DeliveryError | None:
    with workspace.store.read() as records:
        record = records.decisions.record(letter.batch_id)
    try:
        if record:
            feed.send(record, letter.state)
    except DeliveryError as fault:
        with workspace.store.write() as records:
            when = retry_at(now, letter.attempts, fault)
            records.outbox.put_off(letter, when, str(fault), refused=isinstance(fault, RefusedError))
        return fault
    with workspace.store.write() as records:
        records.outbox.update(letter.number, delivered_at=now, error=None)
    return None
