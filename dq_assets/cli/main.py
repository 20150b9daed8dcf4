"""Puts the `dq` command together. Each command imports what it needs when it runs, so that start-up is quick."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from dq_assets.cli import authoring, checking, gate, incidents, maintenance, reports, setup, status, watch
from dq_assets.cli.environment import add_env_option
from dq_assets.cli.printing.output import printable
from dq_assets.model.errors import DqError

SECTIONS = {
    "Set up a project": setup.app,
    "Write rules": authoring.app,
    "Check data and rules": checking.app,
    "Publish through the gate": gate.app,
    "Watch and monitor tables": watch.app,
    "Inspect tables and batches": status.app,
    "Handle incidents": incidents.app,
    "See reports": reports.app,
    "Export and clean up": maintenance.app,
}


class _SectionedGroup(TyperGroup):
    """Lists the commands under headings. Typer does that only through rich, which is slow to import."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        add_env_option(self)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, section in SECTIONS.items():
            commands = typer.main.get_group(section).commands.items()
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), (one.help or "").split("\n")[0]) for name, one in commands])


app = typer.Typer(
    cls=_SectionedGroup,
    help="Checks tables against their rules, and keeps bad data from their readers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Pretty tracebacks can print local variables, which may hold cell values.
    pretty_exceptions_enable=False,
)
for section in SECTIONS.values():
    app.add_typer(section)


def main() -> None:
    """Run `dq`. An error of ours is printed without a traceback, and exits with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dq")
    except DqError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
