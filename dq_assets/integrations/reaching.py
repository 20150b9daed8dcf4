"""Requests with httpx. Neither their logs nor their errors show an address."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from dq_assets.integrations.base import DeliveryError, unlogged


@contextmanager
def reaching(receiver: str) -> Iterator[None]:
    try:
        with unlogged():
            yield
    # httpx lets through what a bad host name, a missing SSL_CERT_FILE or a SOCKS proxy in the environment raises.
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError, ImportError) as error:
        raise DeliveryError(f"{receiver} could not be reached ({type(error).__name__})") from None
