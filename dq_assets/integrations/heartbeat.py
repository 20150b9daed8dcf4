"""Tells an outside monitor that passes still run."""

import httpx

from dq_assets.integrations.base import TIMEOUT_SECONDS, DeliveryError, unlogged


def ping(url: str) -> None:
    try:
        with unlogged():
            httpx.get(url, timeout=TIMEOUT_SECONDS / 2, follow_redirects=True).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DeliveryError(f"the heartbeat was not taken ({type(error).__name__})") from None
