"""The `dq` command. Each command imports what it needs when it runs, so that the rest costs nothing."""

import io
import sys

import typer

from dq_assets.cli import (
    authoring,
    checking,
    cleaning,
    contracts,
    demo,
    doctoring,
    explaining,
    exporting,
    gate,
    importing,
    incidents,
    inspecting,
    monitors,
    registering,
    reporting,
    serving,
    setup,
    watching,
)
from dq_assets.model.errors import DqError

app = typer.Typer(
    help="Checks tables against their rules, and keeps bad data from their readers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Pretty tracebacks can print local variables, which may hold cell values.
    pretty_exceptions_enable=False,
)
for group in (
    *(setup, checking, authoring, importing, contracts, watching, monitors, inspecting, incidents, gate),
    *(explaining, reporting, serving, exporting, registering, cleaning, doctoring, demo),
):
    app.add_typer(group.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dq")
    except DqError as error:
        from dq_assets.cli.output import printable

        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
