"""The commands that set a project up: init, doctor and demo."""

import os
import shlex
import sys
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dq_assets.cli.options import HERE, AsFormat, Format, Root
from dq_assets.cli.printing.output import print_listing, progress, say

app = typer.Typer()
_NEXT_STEPS = (
    ("dq doctor", "test the set-up"),
    ("dq discover", "record every table"),
    ("dq watch", "audit them once"),
    ('DAGSTER_HOME="$PWD" dagster dev', "audit each commit from now on"),
)
SendTest = Annotated[
    bool, typer.Option("--send-test", help="Send a test message to each channel that is no pager; ping the heartbeat.")
]
Timeout = Annotated[int, typer.Option(min=1, max=3_600, help="The seconds that each part has to answer.")]
Conformance = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="Instead, run the built-in rule cases on this source's engine.")
]
Folder = Annotated[Path, typer.Argument(help="A new or empty folder, or an earlier demo's, which is started afresh.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The project's folder.")] = HERE,
    take_store: Annotated[bool, typer.Option("--take-store", help="Move the store to this environment.")] = False,
) -> None:
    """Create a project's files and its store.

    Only what is missing is created. No file is overwritten.
    """
    from dq_assets.project.creation import STARTER_FILES, create_project

    workspace, created = create_project(folder, take_store=take_store)
    say(f"{folder.resolve()} is ready.")
    if created:
        say(f"Created: {', '.join(created)}")
    if kept := [name for name in STARTER_FILES if name not in created]:
        say(f"Kept as it was: {', '.join(kept)}")
    say("\nNext:")
    if folder.resolve() != Path.cwd():
        say(f"  cd {shlex.quote(str(folder))}")
    if not workspace.settings.sources:
        say("  # To watch your own lake, first name its catalog under sources in dq.yaml.")
    for command, purpose in _NEXT_STEPS:
        say(f"  {command:<33}# {purpose}")
    say("For a table that needs more than the default checks, add a file under rules/.")


@app.command()
def doctor(
    send_test: SendTest = False,
    timeout: Timeout = 30,
    conformance: Conformance = None,
    project: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Test the project's set-up, and say what to fix.

    It tries the files, the sources, the store and the channels, and creates nothing.

    Exits with 1 if it finds a problem, and with 0 on warnings and untested parts alone.
    """
    if conformance is not None:
        raise typer.Exit(_prove(project, conformance, format_))
    from dq_assets.doctor.examination import examine

    with progress("Testing") as working_on:
        found = examine(project, timeout, send_test=send_test, progress=working_on)
    print_listing([asdict(one) for one in found.diagnoses], format_, "", ("status", "part", "message"))
    counts = Counter(one.status for one in found.diagnoses)
    if format_ is Format.TABLE:
        say(f"\nProblems: {counts['problem']}. Warnings: {counts['warning']}. Not tested: {counts['not tested']}.")
    code = int(counts["problem"] > 0)
    if found.left_waiting:  # an orderly exit would wait for the libraries' own threads, which hang too
        sys.stdout.flush()
        os._exit(code)
    raise typer.Exit(code)


def _prove(project: Path, source: str, format_: Format) -> int:
    """Print the outcome of each rule case on a source, and return the exit code."""
    from dq_assets.api.check import check
    from dq_assets.doctor.conformance.runner import prove

    with progress("Running") as working_on:
        outcomes = prove(project, source, partial(check, env=""), working_on)
    print_listing([asdict(one) for one in outcomes], format_, "")
    counts = Counter(one.status for one in outcomes)
    if format_ is Format.TABLE:
        say(f"\nPassed: {counts['passed']}. Failed: {counts['failed']}. Skipped: {counts['skipped']}.")
    return int(counts["failed"] > 0)


@app.command()
def demo(folder: Folder = Path(".demo")) -> None:
    """Run a demonstration on sample data.

    It shows the gate at work on real flights and generated payments, through Dagster runs.
    """
    from dq_assets.demo.story import play

    play(folder, say)
