"""The keys of one source in `dq.yaml`."""

import os
import re
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from dq_assets.engines import LAKE_ENGINES
from dq_assets.engines.warehouse.registry import adapter_class, adapter_names, is_adapter
from dq_assets.model.errors import DqError, suggestion
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.values import AnyCase, Duration, Strict, Text, Typed
from dq_assets.rules.files.options import Names
from dq_assets.tables.registry import SOURCE_TYPES


def _known_type(name: str) -> str:
    if name in SOURCE_TYPES or is_adapter(name):
        return name
    known = [*SOURCE_TYPES, *adapter_names()]
    raise ValueError(f'"{without_secrets(name)}" is not accepted; write one of {", ".join(known)}')


def _adapter_fields(type_: object) -> dict[str, FieldInfo]:
    """Return the keys that a warehouse's adapter adds to its source. Trino's stand under `trino`, as for a lake."""
    name = type_.lower() if isinstance(type_, str) else "iceberg"
    if name in SOURCE_TYPES or name in LAKE_ENGINES or not is_adapter(name):
        return {}
    try:
        return dict(adapter_class(name).options_type.model_fields)
    except DqError as error:
        raise ValueError(str(error)) from None


@cache
def _default_namespace(type_: str) -> str:
    return adapter_class(type_).default_namespace


def _with_adapters(schema: dict[str, Any]) -> None:
    """Add the adapters' types and keys to a source's JSON Schema."""
    schema["properties"]["type"]["enum"] = [*SOURCE_TYPES, *adapter_names()]
    for key, field in (pair for name in adapter_names() for pair in _adapter_fields(name).items()):
        described = {"description": field.description} if field.description else {}
        schema["properties"].setdefault(key, {"type": ["string", "number", "boolean"], **described})


class SourceSettings(Strict, json_schema_extra=_with_adapters):
    type: Annotated[str, AnyCase, AfterValidator(_known_type)] = "iceberg"
    catalog: dict[str, Typed] = Field({}, description="PyIceberg catalog properties, or storage options.")
    path: Text | None = Field(
        None, description="The file of a duckdb source; the folder or URL of a delta or files one."
    )
    write_wait: Duration = Field(
        timedelta(minutes=15), description="How long to wait for a file that is being written."
    )
    lock_wait: Duration = Field(timedelta(seconds=10), description="How long to wait for a file that is locked.")
    include: Names = Field(("*",), description="Patterns of the tables to discover.")
    exclude: Names = ()
    engine: Annotated[Literal["duckdb", "spark", "trino"], AnyCase] | None = Field(
        None, description="By default duckdb, or the warehouse or Spark that the source is."
    )
    trino: dict[str, Typed] = Field({}, description="How to reach Trino.")
    spark: dict[str, Typed] = Field({}, description="Spark's configuration.")
    # The keys of a warehouse's adapter, as they were written.
    _adapter_options: dict[str, str] = PrivateAttr({})

    @model_validator(mode="wrap")
    @classmethod
    def _set_apart_adapter_options(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        fields = _adapter_fields(given.get("type")) if isinstance(given, dict) else {}
        if not fields:
            return validate(given)
        known = ["type", *fields, "include", "exclude", "catalog"]
        for key, value in given.items():
            if key not in known and re.fullmatch(r"\w+", key):  # any other may have run together with a secret
                raise ValueError(f'unknown key "{key}" for type: {given["type"]}; {suggestion(key, known)}')
            if key in fields and not isinstance(value, str):
                raise ValueError(f"{key}: expected text")
        source = validate({key: value for key, value in given.items() if key not in fields})
        if missing := [key for key, field in fields.items() if field.is_required() and key not in given]:
            raise ValueError(f'"{missing[0]}" is missing; add it')
        if not all(key.startswith("quarantine.") for key in source.catalog):
            raise ValueError(f"the catalog of a {source.type} source takes only keys that start with quarantine.")
        source._adapter_options = {key: str(given[key]) for key in fields if key in given}
        return source

    @model_serializer(mode="wrap")
    def _with_adapter_options(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(self) | self._adapter_options

    @property
    def engine_name(self) -> str:
        is_its_own_engine = self.type == "spark" or self.type not in SOURCE_TYPES
        return self.engine or (self.type if is_its_own_engine else "duckdb")

    def options_for(self, engine: str) -> dict[tuple[str, ...], str]:
        """Return the source's settings for an engine, each under the keys that lead to it."""
        if engine in ("spark", "trino"):
            return {(engine, key): text for key, text in getattr(self, engine).items()}
        return {(key,): text for key, text in self._adapter_options.items()} if engine == self.type else {}

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        if self.type in ("delta", "files"):
            if not self.path:
                raise ValueError(
                    f"a {self.type} source takes the folder or URL that holds its tables, like path: ./lake"
                )
            if self.engine_name != "duckdb":
                raise ValueError(
                    f"a {self.type} source is read by duckdb; remove engine, or use type: {self.engine_name}"
                )
        elif self.type != "duckdb":
            if self.path:
                raise ValueError("path needs type: duckdb, delta or files; describe an Iceberg lake under catalog")
        elif self.catalog or not self.path or re.match(r":memory:|md:|\w+://", self.path):
            raise ValueError("a duckdb source takes the path of a local file and no catalog, like path: lake.duckdb")
        return self

    @model_validator(mode="after")
    def _trino_is_reachable(self) -> Self:
        if self.engine_name == "trino" and not {"url", "catalog"} <= self.trino.keys():
            raise ValueError("say where Trino is, like trino: {url: 'https://trino.example.com', catalog: lake}")
        has_catalog = not all(key.startswith("quarantine.") for key in self.catalog)
        if self.type == "trino" and (has_catalog or self.engine_name != "trino"):
            raise ValueError("a trino source takes neither catalog nor engine; name its catalog under trino")
        return self

    def is_database_of(self, table: str) -> bool:
        """Return whether the name is database.schema.table, as dbt writes it, for this DuckDB file."""
        if self.type != "duckdb" or table.count(".") != 2:
            return False
        database = Path(os.path.expandvars(self.path or "")).name.lower()
        return table.lower().partition(".")[0] == database.lstrip(".").partition(".")[0]

    @property
    def default_namespace(self) -> str | None:
        """The schema of a warehouse's table whose name has none."""
        if self.type == "spark":
            return "default"
        return None if self.type in SOURCE_TYPES else _default_namespace(self.type)

    @property
    def keeps_spelling(self) -> bool:
        """Whether a table of the default schema is named as its file writes it, on which asset keys and ids rest."""
        return self.type in ("spark", "trino")

    def own_name(self, table: str) -> str:
        """Return a table's one name in this source: with its schema in most warehouses, and shortest in DuckDB.

        A pattern gets no schema, since it may stand for tables of several.
        """
        if not self.keeps_spelling and not re.search(r"[.*?\[]", table) and (namespace := self.default_namespace):
            return f"{namespace}.{table}"
        name = table.partition(".")[2] if self.is_database_of(table) else table
        return re.sub(r"(?i)^main\.(?=[^.]+$)", "", name) if self.type == "duckdb" else name
