"""Defines the arguments and options that several commands share, and opens the project that they name."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_assets.model.collector import starting_up
from dq_assets.model.errors import DataError

if TYPE_CHECKING:
    from dq_assets.api.project import Project
    from dq_assets.project.workspace import Workspace


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


HERE = Path()
Root = Annotated[Path, typer.Option("--project", "-p", envvar="DQ_PROJECT", help="The project's folder.")]
AsFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the output.")]
Table = Annotated[str, typer.Argument(help="A table's name, such as finance.payments.")]
BatchId = Annotated[str, typer.Argument(metavar="BATCH", help="A batch's id, as dq status shows it.")]
Reason = Annotated[str, typer.Option(help="The reason, which is recorded.")]
By = Annotated[str | None, typer.Option(help="Who is doing this; by default your login name.")]
ShowValues = Annotated[bool, typer.Option("--show-values", help="Show cell values, which are masked by default.")]
Limit = Annotated[int, typer.Option(min=1, help="The most rows to show.")]
ChangedSince = Annotated[
    str | None, typer.Option(metavar="GIT_REF", help="Only the rules that differ from those of this commit.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and change nothing.")]


def read_key(pairs: list[str]) -> dict[str, str]:
    """Return the values of `--key COLUMN=VALUE` options by column."""
    key: dict[str, str] = {}
    for pair in pairs:
        column, equals, value = pair.partition("=")
        if not equals or not (column := column.strip()):
            raise DataError("--key takes a column and its value, like --key payment_id=7; repeat it for more columns")
        if column.lower() in map(str.lower, key):
            raise DataError(f'--key names the column "{column}" twice; give one key at a time')
        key[column] = value
    return key


def open_project(root: Path) -> "Project":
    with starting_up():
        from dq_assets.api.project import Project

        return Project(root)


def open_workspace(root: Path) -> "Workspace":
    """Open the project's rules and store. This imports far less than `open_project`."""
    with starting_up():
        from dq_assets.project.workspace import Workspace

        return Workspace(root, refreshed=True)
