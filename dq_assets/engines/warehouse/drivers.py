"""What adapters share that reach their warehouse through a DB-API driver."""

import re
from abc import abstractmethod
from importlib import import_module
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, unquote

from pydantic import SecretStr

from dq_assets.engines.warehouse.adapter import Adapter
from dq_assets.model.errors import missing_extra
from dq_assets.model.privacy.masking import note_secrets

Session = TypeVar("Session")
# Classes of SQLSTATE that are raised before any row is read, or are about the server, and so quote no cell value.
VALUE_FREE_STATES = ("0A", "25", "3F", "40", "42", "53", "55", "57")
_HOSTS = r"(?:\[[^\]@]*\]|[^@/:?,\[]|:\d*(?=[,/?]|$)|,)*"
_URL = re.compile(
    rf"(?P<scheme>\w+)(?:\+\w+)?://(?P<rest>(?:[^@/:]*(?::(?P<password>[^@/]*))?@)?{_HOSTS}(?:[/?][^@]*)?)"
)


def import_driver(module: str, title: str, extra: str) -> Any:
    """Return a driver's module, or raise DqError with the command that installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(title, extra) from None


def database_url(url: SecretStr, scheme: str, *aliases: str) -> SecretStr:
    """Return the URL under `scheme`, with its secrets noted for masking. Raises ValueError if it is malformed."""
    found = _URL.fullmatch(url.get_secret_value().strip())
    # With a stray @ or /, or with no @, the password would be taken for the host or the port, and printed.
    if not found or found["scheme"] not in (scheme, *aliases):
        raise ValueError(f"write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, with any other @ as %40 and / as %2F")
    note_secrets({"password": unquote(found["password"] or "")})
    note_secrets(dict(parse_qsl(found["rest"].partition("?")[2])))
    return SecretStr(f"{scheme}://{found['rest']}")


class SessionAdapter(Adapter, Generic[Session]):
    """An adapter with one DB-API connection, which is opened on first use."""

    # None until the server has let us in.
    opened: Session | None = None

    @abstractmethod
    def connect(self) -> Session:
        """Return a new connection that is ready for statements."""

    @property
    def session(self) -> Session:
        if self.opened is None:
            self.opened = self.connect()
        return self.opened

    def close(self) -> None:
        opened: Any = self.opened
        if opened is not None:
            opened.close()
