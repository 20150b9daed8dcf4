"""What a sender is."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from dq_assets.model.errors import DqError
from dq_assets.model.incident import Message

TIMEOUT_SECONDS = 10
# The receiver is up and objects to this one message, which therefore must not hold back those about other things.
REFUSED = "it refused the event (400); check the routing key"
_sending = ContextVar("sending", default=False)

for _library in ("httpx", "urllib3.connectionpool"):
    logging.getLogger(_library).addFilter(lambda _: not _sending.get())


@contextmanager
def unlogged() -> Iterator[None]:
    """HTTP libraries log each address, and a channel's address is a secret."""
    token = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(token)


class DeliveryError(DqError):
    """Its text holds no address or key."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Sender(Protocol):
    def send(self, message: Message) -> None:
        """Raises DeliveryError."""
