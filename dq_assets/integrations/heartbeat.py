"""Tells an outside monitor that passes still run."""

import httpx

from dq_assets.integrations.base import TIMEOUT_SECONDS, DeliveryError
from dq_assets.integrations.reaching import reaching


def ping(url: str) -> None:
    with reaching("the heartbeat's monitor"):
        reply = httpx.get(url, timeout=TIMEOUT_SECONDS / 2, follow_redirects=True)
    if not reply.is_success:
        raise DeliveryError(f"the heartbeat's monitor answered {reply.status_code}")
