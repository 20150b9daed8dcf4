"""Requests that tell whether a server is there, and change nothing on it."""

import ssl
from contextlib import closing

import httpx
from pydantic import TypeAdapter, ValidationError

from dq_assets.integrations.base import TIMEOUT_SECONDS, DeliveryError
from dq_assets.integrations.openmetadata import OpenMetadata, body_of
from dq_assets.integrations.reaching import reaching


def knock(url: str, verify: str = "true") -> None:
    """Any answer will do. The path, which may be a secret or count as a ping, is not sent.

    `verify` is a switch, or the file of the authority that signed the server's certificate.
    """
    with reaching("its server"):
        origin = httpx.URL(url).copy_with(raw_path=b"/", userinfo=b"")
        httpx.options(origin, timeout=TIMEOUT_SECONDS, verify=_trust(verify))


def _trust(verify: str) -> ssl.SSLContext | bool:
    try:
        return TypeAdapter(bool).validate_python(verify)
    except ValidationError:
        return ssl.create_default_context(cafile=verify)


class OpenMetadataReader(OpenMetadata):
    def read_once(self) -> None:
        """A listing, since any server at all says of a single thing that it is not found."""
        with closing(self):
            if "data" not in body_of(self._call("GET", "services/databaseServices?limit=1")):
                raise DeliveryError("its answer is not OpenMetadata's; check the url")
