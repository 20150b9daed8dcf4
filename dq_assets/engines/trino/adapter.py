"""Sends statements to Trino. Whatever is left unfinished is cancelled on the server."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic import HttpUrl
from sqlglot import exp

from dq_assets.engines.base import Capabilities
from dq_assets.engines.trino import dialect, values
from dq_assets.engines.trino.options import TrinoOptions
from dq_assets.engines.warehouse.adapter import Adapter, Failure, Keep, ListedTable, Run
from dq_assets.engines.warehouse.drivers import import_driver
from dq_assets.engines.warehouse.scratch import pieces
from dq_assets.engines.warehouse.values import FETCHED_ROWS
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.queries.relation import FILE_COLUMN, RemoteTable

# A healthy server answers each poll within a second or two, however long the query runs.
POLL_SECONDS = 60
# These are raised before any row is read, so their text holds no cell value.
_VALUE_FREE = (
    "_NOT_FOUND",
    "TYPE_MISMATCH",
    "SYNTAX_ERROR",
    "NOT_SUPPORTED",
    "PERMISSION_DENIED",
    "_NOT_AGGREGATE",
    "INVALID_VIEW",
)
_driver = partial(import_driver, "trino", "Trino", "trino")


class TrinoAdapter(Adapter):
    title = "Trino"
    options_type = TrinoOptions
    options: TrinoOptions
    capabilities = Capabilities(scratch_tables=True)
    translation = dialect.Translation
    # Trino refuses a statement of more than a million characters.
    statement_characters = 800_000

    def __init__(self, options: TrinoOptions) -> None:
        super().__init__(options)
        self._connections: dict[str, Any] = {}
        self._running: Any = None

    @property
    def server(self) -> str:
        return str(self.options.url)

    @property
    def catalog(self) -> str:
        return self.options.catalog

    @property
    def scratch_catalog(self) -> str:
        return self.options.scratch_catalog or self.catalog

    def serves(self, remote: RemoteTable) -> bool:
        return remote.server.lower().startswith(("http://", "https://")) and HttpUrl(remote.server) == self.options.url

    def _connect(self, zone: str) -> Any:
        trino, options, auth = _driver(), self.options, None
        if options.password:
            auth = trino.auth.BasicAuthentication(options.user, options.password.get_secret_value())
        elif options.token:
            auth = trino.auth.JWTAuthentication(options.token.get_secret_value())
        import requests

        session = requests.Session()
        if options.verify is not True:  # given with each request, or REQUESTS_CA_BUNDLE would win over it
            verify = str(options.verify) if options.verify else False
            session.request = partial(session.request, verify=verify)  # type: ignore[method-assign]
        return trino.dbapi.connect(
            host=options.url.host,
            port=options.url.port,
            http_scheme=options.url.scheme,
            user=options.user,
            auth=auth,
            http_session=session,
            source="dq-assets",
            timezone=zone,
            request_timeout=POLL_SECONDS,
            # The server then ends the query itself, even if this process is gone.
            session_properties={"query_max_run_time": f"{int(options.timeout.total_seconds())}s"},
            legacy_primitive_types=True,
        )

    def execute(self, statement: str, zone: tzinfo, *, large: bool) -> Generator[pa.RecordBatch, None, None]:
        if str(zone) not in self._connections:
            self._connections[str(zone)] = self._connect(str(zone))
        cursor = self._running = self._connections[str(zone)].cursor()
        try:
            cursor.execute(statement)
            while True:
                rows = cursor.fetchmany(FETCHED_ROWS)
                schema = pa.schema([(one.name, values.arrow_type(one.type_code)) for one in cursor.description or ()])
                columns = [values.from_wire([row[at] for row in rows], field.type) for at, field in enumerate(schema)]
                yield pa.record_batch(columns, schema=schema)
                if len(rows) < FETCHED_ROWS:
                    return
                self._running = cursor
        except BaseException as error:
            failure = self.diagnose(error) if isinstance(error, Exception) else None
            with suppress(Exception):
                if failure is None or failure.kind != "unreachable":
                    cursor.cancel()
            raise

    def cancel(self) -> None:
        self._running.cancel()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def diagnose(self, error: Exception) -> Failure | None:
        errors = _driver().exceptions
        if isinstance(error, errors.TrinoQueryError):
            name = error.error_name or ""
            is_value_free = name.endswith(_VALUE_FREE) or error.error_type == "INSUFFICIENT_RESOURCES"
            return Failure(
                "timed out" if name == "EXCEEDED_TIME_LIMIT" else "failed", error.message, name, is_value_free
            )
        is_lost = isinstance(error, errors.Error | errors.HttpError | OSError)
        return Failure("unreachable", str(error)) if is_lost else None

    def render(self, statement: exp.Expr) -> str:
        return dialect.render(statement)

    def in_zone(self, moment: exp.Expr, zone: tzinfo | str) -> exp.Expr:
        return dialect.in_zone(moment, zone)

    def literal_rows(self, rows: Sequence[str], schema: pa.Schema) -> exp.Select:
        return values.literal_rows(rows, schema)

    def row_hash(self, schema: pa.Schema) -> exp.Expr:
        return values.row_hash(schema)

    def readable(self, field: pa.Field) -> exp.Expr:
        column = sql.column(field.name)
        if field.type == pa.string():  # it may be JSON, a UUID or an address, and this writes any of them as text
            return exp.If(this=sql.not_null(column), true=dialect.call("format", sql.literal("%s"), column))
        return column if pa.types.is_date(field.type) else sql.cast(column, sql_type(field.type))

    def read(self, remote: RemoteTable, keep: Keep) -> exp.Select:
        table = exp.table_(remote.table, remote.namespace, remote.catalog, quoted=True)
        if remote.snapshot is not None:
            table.set("version", exp.Version(this="VERSION", kind="AS OF", expression=sql.literal(remote.snapshot)))
        named = [
            sql.named(sql.column("$path") if field.name == FILE_COLUMN else value, field.name)
            for field, value in zip(remote.schema, remote.values, strict=True)
        ]
        if remote.files is None:
            return sql.select(*named, source=table)
        reads = [
            sql.select(*named, source=table, where=sql.is_in(sql.column("$path"), list(map(sql.literal, paths))))
            for paths in pieces(remote.files, self.statement_characters)
        ]
        # Several leaves share one statement.
        return reads[0] if sum(map(len, remote.files)) < 200_000 else keep(reads, remote.schema)

    def tables(self, run: Run, name: str | None = None) -> list[ListedTable]:
        namespace, table = sql.column("table_schema"), sql.column("table_name")
        where = sql.compare(namespace, exp.NEQ, sql.literal("information_schema"))
        if name:
            parts = zip((namespace, table), name.rpartition(".")[::2], strict=True)
            where = sql.all_of(*(sql.compare(column, exp.EQ, sql.literal(part)) for column, part in parts))
        listing = exp.table_("tables", "information_schema", self.catalog, quoted=True)
        return ListedTable.each_of(run(sql.select(namespace, table, source=listing, where=where)))
