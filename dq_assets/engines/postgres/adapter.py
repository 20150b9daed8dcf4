"""Reads PostgreSQL in one read-only snapshot, with a role that needs only SELECT."""

import json
import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from datetime import timedelta, tzinfo
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import Field, SecretStr, field_validator
from sqlglot import exp

from dq_assets.engines.base import Capabilities
from dq_assets.engines.postgres.counters import COMMITS, read_counters
from dq_assets.engines.postgres.dialect import IN_ORDER, Translation, own
from dq_assets.engines.warehouse.adapter import Counters, Failure, ListedTable, Options, Run
from dq_assets.engines.warehouse.drivers import VALUE_FREE_STATES, SessionAdapter, database_url, import_driver
from dq_assets.engines.warehouse.values import fetched
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.errors import EngineError
from dq_assets.model.limits import POSTGRES_LIMITS
from dq_assets.model.queries.keys import LOOKUP
from dq_assets.model.queries.relation import fresh_name
from dq_assets.model.values import Duration, show_duration

if TYPE_CHECKING:
    import psycopg

_SETTINGS = {
    "application_name": "dq-assets",
    "standard_conforming_strings": "on",
    "row_security": "off",  # a policy that would hide rows from the rules is then an error
    "extra_float_digits": "3",
    "DateStyle": "ISO",
    "cursor_tuple_fraction": "1",
    "jit": "off",  # compiling a scan of hundreds of measures takes longer than running it
}
# With the built-in 4 MB, the keys of a mid-sized table spill to disk. A value that someone chose is left alone.
_MORE_MEMORY = "SELECT set_config(name, '64MB', true) FROM pg_settings WHERE name = 'work_mem' AND source = 'default'"
# Marks a statement that looks keys up. The planner takes rows that are newer than its statistics for a single row, and
# in a nested loop would scan the other table again for each of them.
_NO_LOOPS = "/* no nested loops */ "
_TABLES = """
    SELECT n.nspname::text, c.relname::text, c.relkind IN ('v', 'm'), obj_description(c.oid, 'pg_class'),
        ARRAY(SELECT a.attname::text FROM pg_constraint k, unnest(k.conkey) WITH ORDINALITY u(at, place), pg_attribute a
            WHERE k.conrelid = c.oid AND k.contype = 'p' AND a.attrelid = c.oid AND a.attnum = u.at ORDER BY u.place),
        ARRAY(SELECT DISTINCT s.nspname || '.' || t.relname FROM pg_rewrite r, pg_depend d, pg_class t, pg_namespace s
            WHERE r.ev_class = c.oid AND r.ev_type = '1' AND d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
            AND d.refclassid = 'pg_class'::regclass AND t.oid = d.refobjid AND t.oid <> c.oid AND s.oid = t.relnamespace
            AND t.relkind <> 'S' AND s.nspname !~ '^(pg_|information_schema$)' ORDER BY 1)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)' AND """
_LISTED = "NOT c.relispartition AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
# The server's lower() may know only ASCII.
_NAMED = "(lower(n.nspname || '.' || c.relname) = {} OR n.nspname || c.relname !~ '^[ -~]*$')"


class PostgresOptions(Options, frozen=True):
    url: SecretStr = Field(description="Like `postgresql://USER:${PASSWORD}@HOST/DATABASE`.")
    lock_wait: Duration = Field(timedelta(seconds=10), description="How long to wait for a table that is locked.")

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        return database_url(url, "postgresql", "postgres")


class PostgresAdapter(SessionAdapter["psycopg.Connection[Any]"]):
    title = "PostgreSQL"
    options_type = PostgresOptions
    options: PostgresOptions
    capabilities = Capabilities(nested_types=False, snapshot=True, row_store=True)
    translation = Translation
    case_sensitive = True
    longest_name_bytes = 63
    default_namespace = "public"
    statement_characters = 16_000_000

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        psycopg = import_driver("psycopg", self.title, "postgres")
        with suppress(psycopg.Error, UnicodeError):  # its message could quote the password
            return dict(psycopg.conninfo.conninfo_to_dict(self.options.url.get_secret_value()))
        raise EngineError("dq.yaml: postgres: url cannot be read; check its parameters, and write each % as %25")

    @property
    def server(self) -> str:
        return f"{self.address} (user {self._parameters.get('user', '')})"

    @property
    def address(self) -> str:
        host, port, database = (self._parameters.get(key, "") for key in ("host", "port", "dbname"))
        return f"{host or 'localhost'}:{port or 5432}/{database}"

    def connect(self) -> "psycopg.Connection[Any]":
        parameters = {**POSTGRES_LIMITS, "application_name": "dq-assets", **self._parameters, "client_encoding": "UTF8"}
        from dq_assets.engines.postgres.values import connect

        connection = connect(parameters)
        waits = {"statement_timeout": self.options.timeout, "lock_timeout": self.options.lock_wait}
        settings = _SETTINGS | {name: str(max(int(wait.total_seconds() * 1000), 1)) for name, wait in waits.items()}
        # For this transaction only, so that none outlives it in a connection pooler.
        each = "SELECT set_config(name, value, true) FROM unnest(%s::text[], %s::text[]) AS given(name, value)"
        connection.execute(each, [list(settings), list(settings.values())])
        connection.execute(_MORE_MEMORY)
        connection.execute("SAVEPOINT start")
        return connection

    def execute(self, statement: str, zone: tzinfo, *, large: bool) -> Generator[pa.RecordBatch, None, None]:
        connection = self.session
        from dq_assets.engines.postgres.values import read_column

        if connection.info.transaction_status.name == "INERROR":  # this keeps the snapshot for the other rules
            connection.execute("ROLLBACK TO start")
        if connection.info.parameter_status("TimeZone") != str(zone):
            connection.execute("SELECT set_config('TimeZone', %s, true)", [str(zone)])
        # A named cursor keeps the rows on the server, but rules out parallel workers.
        with connection.cursor(fresh_name(), binary=True) if large else connection.cursor(binary=True) as cursor:
            if avoids_loops := statement.startswith(_NO_LOOPS):
                connection.execute("SET LOCAL enable_nestloop TO off")
            cursor.execute(f"/* dq-assets */ {statement}".encode())
            if avoids_loops:
                connection.execute("SET LOCAL enable_nestloop TO DEFAULT")
            yield from fetched(cursor, partial(read_column, connection, fixed=large), large=large)

    def cancel(self) -> None:
        if self.opened:
            self.opened.cancel_safe(timeout=10)

    def diagnose(self, error: Exception) -> Failure | None:
        import psycopg

        if not isinstance(error, psycopg.Error):
            return None
        state, message = error.sqlstate or "", error.diag.message_primary or str(error)
        if not self.opened or self.opened.closed:
            # If the colon before a password was mistyped, the user's name holds it. The server cuts a long name short.
            is_suspect = "user" in self._parameters and "password" not in self._parameters
            return Failure("unreachable", re.sub(r'(user|role) ".*"', r'\1 "***"', message) if is_suspect else message)
        if state == "57014":
            return Failure("timed out", message)
        if state == "55P03":
            waited = f"another session has held a lock on the table for {show_duration(self.options.lock_wait)}"
            return Failure("locked", f"{waited}; try again later, or raise the source's lock_wait in dq.yaml")
        remedy = "; let the source's role SELECT all of its rows" if state == "42501" else ""
        return Failure("failed", message + remedy, type(error).__name__, state.startswith(VALUE_FREE_STATES))

    def render(self, statement: exp.Expr) -> str:
        inlined = statement.copy()
        for named in inlined.find_all(exp.CTE):  # one that is read twice would be copied whole, and use no index
            if named.alias.startswith("_dq_"):
                named.set("materialized", False)
        looks_up = any(one.meta_get(LOOKUP) for one in inlined.find_all(exp.Exists))
        return (_NO_LOOPS if looks_up else "") + super().render(inlined)

    def literal_rows(self, rows: Sequence[str], schema: pa.Schema) -> exp.Select:
        values = []
        for at, field in enumerate(schema):
            text = f"sent ->> {at}"
            if field.type == pa.list_(pa.binary()):
                raise EngineError("bytes inside a list cannot be sent to PostgreSQL; encode them as text")
            if pa.types.is_list(field.type):
                text = f"CASE WHEN {text} IS NOT NULL THEN ARRAY(SELECT jsonb_array_elements_text(sent -> {at})) END"
            value = own(f"decode({text}, 'hex')" if field.type == pa.binary() else text)
            values.append(sql.named(_typed(value, field.type), field.name))
        # An array, since the planner then knows how many rows there are.
        array = own("x::jsonb[]", sql.literal("{" + ",".join(map(json.dumps, rows)) + "}"))
        alias = exp.TableAlias(this=sql.identifier("rows"), columns=[sql.identifier("sent")])
        return sql.select(*values, source=exp.Unnest(expressions=[array], alias=alias))

    def readable(self, field: pa.Field) -> exp.Expr:
        # Text may be JSON, a UUID or an enum. Other columns are not cast, which would round a NUMERIC.
        return _typed(sql.column(field.name), field.type) if _has_text(field.type) else sql.column(field.name)

    def row_hash(self, schema: pa.Schema) -> exp.Expr:
        row = sql.native("postgres", "ROW", *map(sql.column, schema.names))
        return sql.native("postgres", "hashtextextended", sql.cast(row, sql_type(pa.string())), sql.literal(0))

    def tables(self, run: Run, name: str | None = None) -> list[ListedTable]:
        wanted = _LISTED if name is None else _NAMED.format(sql.literal(name).sql("postgres"))
        return ListedTable.each_of(run(_TABLES + wanted))

    def change_token(self, run: Run) -> str:
        return str(run(f"SELECT {COMMITS}").column(0)[0])

    def counters(self, run: Run) -> Counters:
        return read_counters(run)


def _has_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.list_(pa.string()))


def _typed(value: exp.Expr, type_: pa.DataType) -> exp.Expr:
    cast = sql.cast(value, sql_type(type_))
    return own(IN_ORDER, cast) if _has_text(type_) else cast
