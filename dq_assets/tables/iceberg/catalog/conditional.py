"""Makes the load of a REST catalog's table conditional on its ETag, which PyIceberg does not do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from requests import Response

from dq_assets.model.errors import DataError


class NotModifiedError(DataError):
    """The catalog says that the table still has the ETag that was sent."""


@dataclass
class Condition:
    sent: str | None
    received: str | None = None
    is_unchanged: bool = False


_condition: ContextVar[Condition | None] = ContextVar("condition", default=None)


@contextmanager
def unless_unchanged(etag: str | None) -> Iterator[Condition]:
    """Have a table's load in the block raise NotModifiedError if it has this ETag, and note its ETag if not."""
    condition = Condition(etag)
    token = _condition.set(condition)
    try:
        yield condition
    finally:
        _condition.reset(token)


def send_conditionally(request: Callable[..., Response], method: str, url: str, **options: Any) -> Response:
    """Send a request. Inside `unless_unchanged`, one that loads a table carries the condition."""
    condition = _condition.get()
    if condition is None or method.upper() != "GET" or url.split("/")[-4::2] != ["namespaces", "tables"]:
        return request(method, url, **options)
    if condition.sent:
        options["headers"] = {**(options.get("headers") or {}), "If-None-Match": condition.sent}
    response = request(method, url, **options)
    if response.status_code == HTTPStatus.NOT_MODIFIED:
        condition.is_unchanged = True
        raise NotModifiedError("the table has not changed")
    condition.received = response.headers.get("ETag") if response.ok else None
    return response
