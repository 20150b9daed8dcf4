"""`dq check`."""

from pathlib import Path
from typing import Annotated

import typer

from dq_assets.cli.options import AsFormat, Format, ShowValues
from dq_assets.model.errors import DqError

app = typer.Typer()


@app.command()
def check(
    rules: Annotated[list[Path], typer.Argument(help="Rule files, or folders of them.")],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE=PATH", help="A table's file, folder or glob. Without any, the lake is read."),
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Judge only this partition, such as 2026-05-04.")] = None,
    engine: Annotated[str, typer.Option(help="The engine that runs the rules.")] = "duckdb",
    show_values: ShowValues = False,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Run rules on files or tables, and store nothing.

    Exits with 1 if a rule of severity high or above failed, and with 2 if something could not be checked.
    """
    from dq_assets.api.check import check as run
    from dq_assets.cli.output import print_json, progress
    from dq_assets.cli.results import print_report

    with progress("Checking") as working_on:
        report = run(rules, _by_table(data), partition, engine=engine, show_values=show_values, progress=working_on)
    if format_ is Format.JSON:
        print_json(report.to_dict())
    else:
        print_report(report)
    raise typer.Exit(report.exit_code)


def _by_table(pairs: list[str] | None) -> dict[str, str] | None:
    given: dict[str, str] = {}
    for pair in pairs or ():
        table, _, path = pair.partition("=")
        if not table or not path:
            raise DqError(f'--data "{pair}": expected TABLE=PATH, like finance.payments=payments.parquet')
        if table.lower() in map(str.lower, given):
            raise DqError(f"--data names {table} twice; give one glob or folder that holds all its files")
        given[table] = path
    return given or None
