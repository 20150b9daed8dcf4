"""Reads one database of a Snowflake account through the official connector, with a role that needs only SELECT."""

import hashlib
import json
from collections.abc import Generator, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import Field, SecretStr, model_validator
from sqlglot import exp, parse_one

from dq_assets.engines.base import Capabilities
from dq_assets.engines.snowflake.dialect import Translation, own
from dq_assets.engines.warehouse.adapter import Counters, Failure, ListedTable, Options, Run, TableCounters
from dq_assets.engines.warehouse.drivers import SessionAdapter, import_driver
from dq_assets.engines.warehouse.values import ZONED, fetched, from_python, histograms, numeric_type
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type, type_name
from dq_assets.model.errors import EngineError
from dq_assets.model.privacy.masking import note_secrets

LOGIN_SECONDS = 30
# An account or a user may have other defaults, under which a query would mean something else.
_SESSION = {
    "QUERY_TAG": "dq-assets",
    "ABORT_DETACHED_QUERY": True,
    "CLIENT_TELEMETRY_ENABLED": False,
    "DATE_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "DEFAULT_NULL_ORDERING": "LAST",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,
    "TIME_INPUT_FORMAT": "AUTO",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF6",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6",
    "TIMESTAMP_TYPE_MAPPING": "TIMESTAMP_NTZ",
    "WEEK_START": 1,
}
# By the connector's name for a type. Any other but FIXED is read as text.
_TYPES = {
    "BINARY": pa.binary(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "REAL": pa.float64(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_LTZ": ZONED,
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    "TIMESTAMP_TZ": ZONED,
}
# The key in a field's metadata for that name.
_KIND = b"dq.snowflake"
# An empty collation compares by code point, whatever the column's own is.
_READ = {"TEXT": "COLLATE(x, '')", "TIMESTAMP_TZ": "x::TIMESTAMP_LTZ", "VECTOR": "x::ARRAY::VARCHAR"}
_READ |= dict.fromkeys(("GEOGRAPHY", "GEOMETRY"), "ST_ASTEXT(x)")
_READ |= dict.fromkeys(("ARRAY", "MAP", "OBJECT"), "x::VARIANT::VARCHAR")
# By error number, what to do. These errors come before any row is read, and so quote no cell value.
_REMEDIES = {606: "; give the source a warehouse that its role may use", 904: ""}
_REMEDIES |= dict.fromkeys((2003, 3001), "; let the source's role use the schema and SELECT from the table")
_TIMED_OUT, _LOCKED, _SESSION_GONE = 630, 625, range(390_000, 391_000)
_IS_VIEW = "TABLE_TYPE LIKE '%VIEW' AS IS_VIEW"
# The tables whose LAST_ALTERED follows their rows.
_FOLLOWED = "TABLE_TYPE = 'BASE TABLE' AND IS_HYBRID = 'NO'"


class SnowflakeOptions(Options, frozen=True):
    """Each field of its own is the connector's parameter of that name."""

    account: str = Field(pattern=r"^[\w.-]+$", description="The account's identifier, like `myorg-myaccount`.")
    user: str
    database: str = Field(min_length=1, description="In double quotes, if its name is not in upper case.")
    warehouse: str | None = None
    role: str | None = None
    authenticator: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    private_key_file: str | None = None
    private_key_file_pwd: SecretStr | None = None
    host: str | None = None
    port: int | None = None

    @model_validator(mode="after")
    def _note_secrets(self) -> Self:
        note_secrets({name: value.get_secret_value() for name, value in self if isinstance(value, SecretStr)})
        return self

    def for_connector(self) -> dict[str, Any]:
        given = {name: value for name, value in self if name not in Options.model_fields and value is not None}
        return {name: one.get_secret_value() if isinstance(one, SecretStr) else one for name, one in given.items()}


class SnowflakeAdapter(SessionAdapter[Any]):
    title = "Snowflake"
    options_type = SnowflakeOptions
    options: SnowflakeOptions
    capabilities = Capabilities(nested_types=False)
    translation = Translation
    case_sensitive = True
    default_namespace = "public"
    _zone = ""

    @property
    def server(self) -> str:
        options = self.options
        return f"{options.account} (user {options.user}" + (f", role {options.role})" if options.role else ")")

    @property
    def catalog(self) -> str:
        name = self.options.database
        return name[1:-1] if name.startswith('"') and name.endswith('"') else name.upper()

    def connect(self) -> Any:
        connector = import_driver("snowflake.connector", self.title, "snowflake")
        limit = int(self.options.timeout.total_seconds())
        session = _SESSION | {"TIMEZONE": self._zone, "STATEMENT_TIMEOUT_IN_SECONDS": limit}
        return connector.connect(
            **self.options.for_connector(), login_timeout=LOGIN_SECONDS, session_parameters=session
        )

    def execute(self, statement: str, zone: tzinfo, *, large: bool) -> Generator[pa.RecordBatch, None, None]:
        if self._zone != str(zone):
            self.close()
            self.opened, self._zone = None, str(zone)
        with self.session.cursor() as cursor:
            cursor.execute(statement)
            yield from fetched(cursor, partial(_read_column, large=large), large=large)

    def cancel(self) -> None:
        # If this fails, the session's own time limit still ends the query.
        if self.opened is not None:
            with suppress(Exception), self.opened.cursor() as cursor:
                cursor.execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({int(self.opened.session_id)})")

    def close(self) -> None:
        with suppress(Exception):  # logging out of a session that is gone
            super().close()

    def diagnose(self, error: Exception) -> Failure | None:
        from snowflake.connector import errors

        message = getattr(error, "raw_msg", None) or str(error)
        for secret in (value.get_secret_value() for _, value in self.options if isinstance(value, SecretStr)):
            message = message.replace(secret, "***") if secret else message  # even one that is too short to be noted
        if self.opened is None:  # such as a key file that cannot be read
            return Failure("unreachable", message)
        if not isinstance(error, errors.Error):
            return None
        if error.errno == _TIMED_OUT:
            return Failure("timed out", message)
        if error.errno == _LOCKED:
            return Failure("locked", "another session holds a lock on the table; try again later")
        is_lost = not error.sqlstate or error.sqlstate.startswith("08") or error.errno in _SESSION_GONE
        if is_lost:
            return Failure("unreachable", message)
        return Failure(
            "failed", message + _REMEDIES.get(error.errno, ""), f"{error.errno:06}", error.errno in _REMEDIES
        )

    def literal_rows(self, rows: Sequence[str], schema: pa.Schema) -> exp.Select:
        values = []
        for at, field in enumerate(schema):
            if pa.types.is_nested(field.type):
                raise EngineError(f'"{field.name}" is {type_name(field.type)}, which cannot be sent to Snowflake')
            text = own(f"sent.value[{at}]::VARCHAR")
            if field.type == ZONED:
                value = own("REPLACE(x, ' UTC', '+00:00')::TIMESTAMP_LTZ", text)
            elif field.type == pa.binary():
                value = own("HEX_DECODE_BINARY(x)", text)
            else:
                value = sql.cast(text, sql_type(field.type))
            values.append(sql.named(value, field.name))
        sent = parse_one("SELECT 1 FROM TABLE(FLATTEN(INPUT => PARSE_JSON(''))) AS sent", dialect="snowflake")
        assert isinstance(sent, exp.Select)
        next(sent.find_all(exp.ParseJSON)).set("this", sql.literal(f"[{','.join(rows)}]"))
        return sent.select(*values, append=False)

    def readable(self, field: pa.Field) -> exp.Expr:
        kind = (field.metadata or {}).get(_KIND, b"").decode()
        return own(_READ.get(kind, "x::VARCHAR" if field.type == pa.string() else "x"), sql.column(field.name))

    def row_hash(self, schema: pa.Schema) -> exp.Expr:
        return sql.native("snowflake", "HASH", *map(sql.column, schema.names))

    def _from_catalog(self, values: str) -> str:
        database = sql.identifier(self.catalog).sql("snowflake")
        return f"SELECT {values} FROM {database}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA <> 'INFORMATION_SCHEMA'"

    def tables(self, run: Run, name: str | None = None) -> list[ListedTable]:
        query = self._from_catalog(f"TABLE_SCHEMA, TABLE_NAME, {_IS_VIEW}, COMMENT")
        if name is not None and name.isascii():  # its LOWER may differ from Python's for other letters
            query += f" AND LOWER(TABLE_SCHEMA || '.' || TABLE_NAME) = {sql.literal(name).sql('snowflake')}"
        return ListedTable.each_of(run(query))

    def change_token(self, run: Run) -> str:
        return self.counters(run).commits

    def counters(self, run: Run) -> Counters:
        """Return a digest for each table. The catalog does not tell inserts from updates, so all count as rewrites."""
        digest = f"HASH(CREATED, IFF({_FOLLOWED}, HASH(LAST_ALTERED, ROW_COUNT, BYTES), 0))::VARCHAR AS DIGEST"
        query = self._from_catalog(f"TABLE_SCHEMA, TABLE_NAME, {_IS_VIEW}, {_FOLLOWED} AS IS_FOLLOWED, {digest}")
        tables = {}
        for namespace, table, is_view, is_followed, state in (row.values() for row in run(query).to_pylist()):
            followed = {"is_counted": bool(is_followed), "needs_commit": bool(is_followed)}
            tables[f"{namespace}.{table}"] = TableCounters(inserted=0, rewritten=state, is_view=is_view, **followed)
        states = sorted((name, one.rewritten) for name, one in tables.items())
        return Counters(hashlib.sha256(json.dumps(states).encode()).hexdigest(), tables)


def _read_column(column: Any, values: list[Any], *, large: bool) -> tuple[pa.Array, dict[bytes, bytes]]:
    """Return a column as Arrow. In a small result, a NUMBER whose values are 64-bit integers becomes one."""
    from snowflake.connector.constants import FIELD_ID_TO_NAME

    kind, fixed = FIELD_ID_TO_NAME[column.type_code], large or not values
    type_ = _TYPES.get(kind, pa.string())
    if kind == "FIXED":
        type_ = numeric_type(column.precision, column.scale)
        if not column.scale and (column.precision <= 18 or (not fixed and all(abs(v or 0) < 2**63 for v in values))):
            type_, values = pa.int64(), [None if value is None else int(value) for value in values]
    is_histogram = kind in ("OBJECT", "VARIANT") and not fixed
    return _histograms(values) if is_histogram else from_python(values, type_), {_KIND: kind.encode()}


def _histograms(texts: Sequence[str | None]) -> pa.Array:
    """Read the objects that stand for `histogram`, whose keys are JSON. Any other JSON stays text."""
    try:
        counts = [sorted((json.loads(key), n) for key, n in json.loads(text or "{}").items()) for text in texts]
        return histograms(counts)
    except (ValueError, TypeError, AttributeError):
        return pa.array(texts, pa.string())
