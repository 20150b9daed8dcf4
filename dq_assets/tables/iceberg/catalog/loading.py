"""Loads a catalog whose every call has a time limit. PyIceberg sets none."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from datetime import timedelta
from functools import partial, wraps
from typing import Any

import sqlalchemy as sa
from pyiceberg.catalog import PY_CATALOG_IMPL, Catalog, load_catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitStateUnknownException
from pyiceberg.io import S3_CONNECT_TIMEOUT, S3_REQUEST_TIMEOUT
from pyiceberg.utils.config import Config, merge_config
from requests import Timeout

from dq_assets.engines.time_limits import call_within
from dq_assets.model.limits import POSTGRES_LIMITS
from dq_assets.model.values import show_duration
from dq_assets.tables.iceberg.catalog.conditional import send_conditionally
from dq_assets.tables.iceberg.catalog.throttle import Throttle

MAX_CONNECT_SECONDS = 10


def open_catalog(
    name: str, given: Mapping[str, str], wait: timedelta, count: Callable[[], None] = lambda: None
) -> Catalog:
    """Open a catalog. `count` is called for each request to it, unless it is a SQL catalog."""
    seconds = wait.total_seconds()
    defaults = {
        S3_CONNECT_TIMEOUT: str(min(seconds, MAX_CONNECT_SECONDS)),
        S3_REQUEST_TIMEOUT: str(seconds),
        "pool_pre_ping": "true",  # a SQL catalog then survives a restart of its database
    }
    # PyIceberg's own configuration ranks between our defaults and dq.yaml.
    own = {} if PY_CATALOG_IMPL in given else Config().get_catalog_config(name) or {}
    properties: dict[str, Any] = {**defaults, **merge_config(own, dict(given))}
    uri = str(properties.get("uri", ""))
    if uri.startswith("sqlite"):
        return load_catalog(name, **properties)
    if uri.startswith("postgresql") and (url := sa.make_url(uri)).get_driver_name().startswith("psycopg"):
        properties["uri"] = url.set(query={**POSTGRES_LIMITS, **url.query}).render_as_string(hide_password=False)
    is_rest = str(properties.get("type") or ("rest" if uri.startswith("http") else "")).lower() == "rest"
    load = partial(_load_rest, seconds, count) if is_rest and uri and PY_CATALOG_IMPL not in given else load_catalog
    catalog = call_within(wait, lambda: load(name, **properties))
    if isinstance(catalog, SqlCatalog):
        _limit_statements(catalog.engine, seconds)
    else:  # Hive's client, and OAuth's, take no time-out
        for call in Catalog.__abstractmethods__:
            setattr(catalog, call, _limited(getattr(catalog, call), wait, count if load is load_catalog else None))
    return catalog


def _limited(call: Callable[..., Any], wait: timedelta, count: Callable[[], None] | None) -> Callable[..., Any]:
    @wraps(call)
    def limited(*given: Any, **named: Any) -> Any:
        if count:
            count()
        try:
            return call_within(wait, partial(copy_context().run, call, *given, **named))
        except (TimeoutError, Timeout):
            if call.__name__ != "commit_table":
                raise
            raise CommitStateUnknownException(f"the catalog did not answer in {show_duration(wait)}") from None

    return limited


def _limit_statements(engine: sa.Engine, seconds: float) -> None:
    if engine.dialect.name == "postgresql":
        # For each transaction, so that it also works through a connection pooler.
        limit = sa.select(sa.func.set_config("statement_timeout", str(int(seconds * 1000)), True))
        sa.event.listen(engine, "begin", lambda connection: connection.execute(limit))


def _load_rest(seconds: float, count: Callable[[], None], name: str, /, **properties: Any) -> Catalog:
    """Load a REST catalog whose sockets time out too, so that an abandoned call does not keep its thread."""
    from pyiceberg.catalog.rest import RestCatalog, TableResponse

    throttle = Throttle(name, seconds)

    class LimitedCatalog(RestCatalog):
        def _config_headers(self, session: Any) -> None:  # the one hook that comes before a session's first request
            super()._config_headers(session)
            session.hooks["response"].append(lambda response, **options: count())
            session.request = partial(send_conditionally, partial(throttle.send, session.request, timeout=seconds))

        def _response_to_staged_table(self, identifier_tuple: tuple[str, ...], table_response: TableResponse) -> Any:
            # PyIceberg picks vended credentials by the metadata file's address, and a staged table has none yet.
            folder = f"{table_response.metadata.location}/"
            vended = self._resolve_storage_credentials(table_response.storage_credentials, folder)
            response = table_response.model_copy(update={"config": {**table_response.config, **vended}})
            return super()._response_to_staged_table(identifier_tuple, response)

    return LimitedCatalog(name, **properties)
