"""Runs a person's query over tables and batches, and masks the cell values in its result."""

from datetime import UTC
from functools import partial

import pyarrow as pa
from sqlglot import exp

from dq_assets.batches import quarantine
from dq_assets.batches.batch_rows import find_batch, open_readable, rows_of
from dq_assets.batches.pruning import pruned
from dq_assets.engines import open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.privacy.masking import Json, mask, to_json
from dq_assets.model.privacy.shown_columns import shown_positions
from dq_assets.model.queries.dialects import Dialect
from dq_assets.model.queries.measure import python_rows
from dq_assets.model.queries.relation import Relation
from dq_assets.model.queries.user_sql import BATCH_FUNCTION, UserSql, name_of, parse_sql, references
from dq_assets.model.table import QUARANTINE_SUFFIX
from dq_assets.project.workspace import Workspace


def _parse(text: str, dialect: Dialect) -> UserSql:
    try:
        return parse_sql(text, query=True, dialect=dialect, allowed_function=BATCH_FUNCTION)
    except ValueError as error:
        raise DataError(str(error)) from None


def _relation_of(workspace: Workspace, table: exp.Table) -> Relation:
    """Return the rows that a query names: a table, one version of a table, or a batch."""
    if isinstance(table.this, exp.Anonymous):
        return rows_of(workspace, find_batch(workspace, "".join(part.name for part in table.this.expressions)))
    version = table.args["when"].expression.name if table.args.get("when") else None
    if version is not None and not version.isdigit():
        raise DataError("AT takes a snapshot's id, like AT (VERSION => 123)")
    return open_readable(workspace, name_of(table), version).rows()


def no_placeholder(name: str) -> exp.Expr:
    raise DataError(f"{{{name}}} has a value only in a rule file; write the value here")


def run_query(workspace: Workspace, text: str, limit: int | None = None, dialect: Dialect = "duckdb") -> pa.Table:
    """Run a read-only query over the project's tables, in the time zone of the first one that it names."""
    query, relation = _parse(text, dialect), partial(_relation_of, workspace)

    first = next((workspace.rulebook.find(relation(table).name) for table in references(query.tree)), None)
    with open_engine(EngineChoice(limits=workspace.settings.limits), first.zone if first else UTC) as engine:
        rows = query.bind(lambda table: pruned(relation(table), table, engine), no_placeholder)
        bound = sql.select(source=sql.subquery(rows, "answer"))
        return engine.run(bound if limit is None else bound.limit(limit))


def masked_query(
    workspace: Workspace, text: str, limit: int, dialect: Dialect, *, show_values: bool
) -> tuple[list[dict[str, Json]], list[str]]:
    """Run a query, and return its rows with the names of the columns that were masked."""
    found, rulebook = run_query(workspace, text, limit, dialect), workspace.rulebook

    def readable(reference: exp.Table) -> dict[str, bool]:
        rows = _relation_of(workspace, reference)
        name = rulebook.settings.key_of(rows.name)
        table = rulebook.find(name.removesuffix(QUARANTINE_SUFFIX))
        if table is None or rulebook.problems_of(table.name):  # nothing tells which of its columns are under pii
            return dict.fromkeys(rows.schema.names, False)
        table = workspace.shown_table(table, rows.schema)
        ours = (quarantine.RULES, quarantine.BATCH, quarantine.AT) if name.endswith(QUARANTINE_SUFFIX) else ()
        return {column: column in ours or table.shows(column) for column in rows.schema.names}

    masked = []
    if found.num_rows and not show_values:
        shown = shown_positions(_parse(text, dialect).tree, readable, found.num_columns)
        masked = [name for position, name in enumerate(found.column_names) if position not in shown]
    rows = [
        {name: mask(value) if name in masked else to_json(value) for name, value in row.items()}
        for row in python_rows(found)
    ]
    return rows, masked
