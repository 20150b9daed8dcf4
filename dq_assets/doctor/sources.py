"""Checks that each source lists its tables and gives a row, and that its engine answers a query."""

from collections.abc import Iterator
from tempfile import gettempdir
from typing import TYPE_CHECKING, cast

from sqlglot import exp

from dq_assets.doctor.probe import PartProbe, ProbeResult, not_tested, ok, problem, warning
from dq_assets.engines import open_engine
from dq_assets.model.columns.types import is_moment
from dq_assets.model.errors import DataError, SourceBusyError, UnsupportedTableError
from dq_assets.model.values import listing
from dq_assets.project.workspace import LOCAL_CATALOG, Workspace, existing_source
from dq_assets.rules.settings.project import Settings
from dq_assets.rules.settings.sources import SourceSettings
from dq_assets.tables.base import Source
from dq_assets.tables.sql.warehouse import WarehouseSource

if TYPE_CHECKING:
    from dq_assets.tables.iceberg.source import IcebergSource

# Their rows lie apart from their catalog, under other credentials. To open a table of another type is to scan it.
_IN_FILES = ("iceberg", "delta", "files")
_WRITTEN = ("iceberg", "duckdb")
MOST_TABLES_TRIED = 5


def probes(workspace: Workspace) -> Iterator[PartProbe]:
    for name in workspace.settings.source_names:
        yield PartProbe(f"source {name}", _source(workspace, name))
        yield PartProbe(f"engine of {name}", _engine(workspace, name))


def _source(workspace: Workspace, name: str) -> Iterator[ProbeResult]:
    settings = workspace.settings
    if not settings.sources and not (workspace.root / LOCAL_CATALOG).exists():
        yield not_tested("the local lake is created on first use; add your own sources in dq.yaml")
        return
    try:
        source = existing_source(workspace.root, _leaving_no_folder(settings, name), name)
        tables = source.table_names()
    except SourceBusyError:
        raise
    except DataError as error:
        raise DataError(f"{error}; check that it is up, and sources.{name} in dq.yaml") from None
    included = [table for table in tables if settings.includes(f"{name}.{table}")]
    if included:
        yield ok(f"it lists its tables: {len(tables):,}, of which {len(included):,} included")
    elif tables:
        yield warning(f"none of its tables is included ({len(tables):,} listed); check include and exclude")
    else:
        yield warning("it lists no table; if it has some, check its address and permissions")
    type_ = settings.sources.get(name, SourceSettings()).type
    if type_ == "iceberg" and (forbidden := cast("IcebergSource", source).forbidden):
        yield warning(f"it may not list {listing(forbidden)}; grant that, or leave it out with exclude")
    if included and type_ in _IN_FILES:
        yield _read_a_row(source, included)
    if isinstance(source, WarehouseSource):
        yield from _project_tables(workspace, name, source, tables)
    if type_ in _WRITTEN:
        yield not_tested("writing to it, which publishing and dq export need")


def _project_tables(
    workspace: Workspace, name: str, source: WarehouseSource, tables: list[str]
) -> Iterator[ProbeResult]:
    """Try the tables that have a `loaded_at`, and those left unlisted since the role may not read them."""
    listed = {workspace.settings.key_of(f"{name}.{table}") for table in tables}
    for table in (one for one in workspace.rulebook if workspace.source_name(one.name) == name):
        is_listed = table.folded_name in listed
        if is_listed and not table.loaded_at:
            continue
        try:
            if (version := source.open_unmeasured(table.name)) and not is_listed:
                with open_engine(workspace.settings.engine_of(name)) as engine:
                    engine.run(version.rows().select().limit(0))
        except DataError as error:
            yield problem(f"{table.name} cannot be read: {error}")
            continue
        if version and table.loaded_at:
            try:
                column = version.rows().column(table.loaded_at.column)
            except DataError as error:
                yield problem(f"loaded_at: {error}")
                continue
            if not is_moment(column.type):
                yield warning(f'loaded_at of {table.name} is not used; name a date or timestamp, not "{column.name}"')


def _leaving_no_folder(settings: Settings, name: str) -> Settings:
    """Return settings under which a Spark with no metastore does not create ./spark-warehouse."""
    source = settings.sources.get(name)
    if source is None or source.type != "spark" or "spark.sql.catalogImplementation" in source.spark:
        return settings
    source = source.model_copy(update={"spark": {"spark.sql.warehouse.dir": gettempdir(), **source.spark}})
    return settings.model_copy(update={"sources": {**settings.sources, name: source}})


def _read_a_row(source: Source, tables: list[str]) -> ProbeResult:
    for table in tables[:MOST_TABLES_TRIED]:
        try:
            if (version := source.open(table)) is None:
                continue
            version.require_readable()
            with open_engine() as engine:  # another engine would first copy the rows to its scratch space
                if engine.run(version.rows().select().limit(1)).num_rows:
                    return ok(f"a row of {table} was read")
        except UnsupportedTableError:
            continue
        except DataError as error:
            return problem(f"{error}; check that its files are there, and the storage credentials")
    return not_tested("reading rows: the tables that were tried are empty, or need another engine")


def _engine(workspace: Workspace, name: str) -> Iterator[ProbeResult]:
    choice = workspace.settings.engine_of(name)
    query = exp.select(exp.Literal.number(1).as_("one"))
    if choice.name == "trino":  # so that a wrong catalog shows too
        query = query.from_(exp.table_("schemata", "information_schema", choice.options["catalog"], quoted=True))
    try:
        with open_engine(choice) as engine:
            engine.run(query.limit(1))
    except DataError as error:
        raise DataError(f"{error}; check that it is up, and sources.{name} in dq.yaml") from None
    yield ok(f"{choice.name} answers a query")
