"""What a sender is."""

from typing import Protocol

from dq_assets.model.errors import DqError
from dq_assets.model.incident import Message

TIMEOUT_SECONDS = 10


class DeliveryError(DqError):
    """Its text holds no address or key."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Sender(Protocol):
    def send(self, message: Message) -> None:
        """Raises DeliveryError."""
