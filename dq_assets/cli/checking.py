"""The commands that check data and rules, and store nothing: check, diff, lint, test and coverage."""

import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from dq_assets.cli.options import HERE, AsFormat, Format, Limit, Root, ShowValues, open_workspace
from dq_assets.cli.printing.output import print_json, printable, progress
from dq_assets.model.clock import current_time
from dq_assets.model.collector import collector_paused, starting_up
from dq_assets.model.errors import DqError, RuleError, StoreError
from dq_assets.model.names import TableName

app = typer.Typer()
Rules = Annotated[
    list[Path] | None, typer.Argument(help="Rule files, or folders of them. By default all of the project's.")
]
ResultsFormat = Literal["table", "json", "junit"]
DiffFormat = Literal["text", "table", "json", "markdown"]


@app.command()
def check(
    rules: Annotated[
        list[Path], typer.Argument(help="Rule files or contracts, folders of them, or a folder with a dq.yaml.")
    ],
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TABLE=PATH",
            help="A table's Parquet, CSV or JSON Lines file, folder or glob. Without any, the lake is read.",
        ),
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Judge only this partition, such as 2026-05-04.")] = None,
    stage: Annotated[
        str | None, typer.Option(help="Run this stage's rules (ingest, land, transform or serve) and those with none.")
    ] = None,
    now: Annotated[
        str | None, typer.Option(metavar="TIME", help="Judge as at this time, such as 2026-05-04T06:30 (UTC).")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Print the SQL that runs, to standard error.")] = False,
    engine: Annotated[str, typer.Option(help="The engine that runs the rules.")] = "duckdb",
    show_values: ShowValues = False,
    format_: Annotated[
        ResultsFormat, typer.Option("--format", case_sensitive=False, help="How to print the output.")
    ] = "table",
) -> None:
    """Run rules on files or tables, and store nothing.

    Exits with 1 if a rule of severity high or above failed, and with 2 if something could not be checked.
    """
    with starting_up():
        from dq_assets.api.check import check as run
        from dq_assets.cli.printing.results import print_report

    with progress("Checking") as working_on:
        report = run(
            rules,
            _data_by_table(data),
            partition,
            _moment(now),
            engine,
            stage=stage and stage.lower(),
            show_values=show_values,
            explain=(lambda text: print(printable(text), file=sys.stderr)) if explain else None,
            progress=working_on,
        )
    if format_ == "json":
        print_json(report.to_dict())
    elif format_ == "junit":
        from dq_assets.cli.printing.junit import to_junit

        print(to_junit(report))
    else:
        print_report(report)
    raise typer.Exit(report.exit_code)


def _moment(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise DqError(f'--now "{text}": expected a time like 2026-05-04T06:30 or 2026-05-04T08:30+02:00') from None


def _data_by_table(pairs: list[str] | None) -> dict[str, str] | None:
    given: dict[str, str] = {}
    for pair in pairs or ():
        table, _, path = pair.partition("=")
        if not table or not path:
            raise DqError(f'--data "{pair}": expected TABLE=PATH, like finance.payments=payments.parquet')
        if TableName(table) in map(TableName, given):
            raise DqError(f"--data names {table} twice; give one glob or folder that holds all its files")
        given[table] = path
    return given or None


@app.command()
def diff(
    old: Annotated[str, typer.Argument(help="A table, TABLE@SNAPSHOT, TABLE@BRANCH, a batch's id, or a path.")],
    new: Annotated[str, typer.Argument(help="What to compare it with, in the same forms.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="What identifies a row; by default the table's key.")
    ] = None,
    no_key: Annotated[bool, typer.Option("--no-key", help="Compare whole rows, though the table has a key.")] = False,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Leave these columns out.")] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Compare a column with one of another name.")
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Compare only this partition, such as 2026-05-04.")] = None,
    tolerance: Annotated[str, typer.Option(metavar="NUMBER", help="Numbers this close count as equal.")] = "0",
    relative_tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="The same, as a share of the larger number, such as 0.1%.")
    ] = "0",
    allow: Annotated[str, typer.Option(metavar="ROWS", help="How many rows may differ, such as 10 or 0.5%.")] = "0",
    show_values: ShowValues = False,
    root: Root = HERE,
    format_: Annotated[
        DiffFormat, typer.Option("--format", case_sensitive=False, help="How to print the output.")
    ] = "text",
) -> None:
    """Compare two tables, snapshots, batches or files.

    Exits with 0 if they are the same within the tolerances, with 1 if they differ, and with 2 on an error.
    """
    with starting_up():
        from dq_assets.cli.printing.diff import to_markdown, to_text
        from dq_assets.diffs.diffing import diff as run
        from dq_assets.diffs.request import Request
        from dq_assets.diffs.sides import project_for

    if key and no_key:
        raise DqError("--key and --no-key contradict each other; give one of them")
    renamed = {before: after for before, _, after in (pair.partition("=") for pair in rename or ())}
    chosen = () if no_key else key or None
    request = Request.parse(chosen, ignore or (), renamed, partition, tolerance, relative_tolerance, allow)
    with progress("Comparing"):
        found = run(old, new, request, project_for(root, old, new), show_values=show_values)
    if format_ == "json":
        print_json(found.to_dict())
    else:
        print(printable(to_markdown(found) if format_ == "markdown" else to_text(found)))
    raise typer.Exit(found.exit_code)


def _project(root: Path, rules: list[Path] | None) -> Path:
    from dq_assets.api.check import project_root
    from dq_assets.rules.settings.project import settings_path

    # A project that lists other repositories' folders is the one to judge their files by.
    return project_root(rules[0]) if rules and root == HERE and not settings_path(root) else root


@app.command()
def lint(
    rules: Rules = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="TABLE=PATH", help="A file that shows a table's columns.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Do not ask the lake for tables and columns.")] = False,
    root: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Find the mistakes in rule files.

    Each is given with its file and line. Exits with 1 on an error, and with 0 if there are only warnings.
    """
    from dq_assets.authoring.lint import lint as run
    from dq_assets.cli.printing.findings import print_lint

    project, given = _project(root, rules), _data_by_table(data) or {}
    with progress("Linting") as working_on:
        report = run(project, rules or [], given, current_time(None), offline=offline, progress=working_on)
    print_lint(report, format_)
    raise typer.Exit(int(report.count("error") > 0))


@app.command()
def test(rules: Rules = None, root: Root = HERE, format_: AsFormat = Format.TABLE) -> None:
    """Run each rule on its own example rows.

    Exits with 1 if an example got the wrong verdict, and with 2 if one could not be judged.
    """
    from dq_assets.audit.examples import Trial, try_examples
    from dq_assets.authoring.rule_files import select_rules
    from dq_assets.authoring.shared_rules import stand_ins
    from dq_assets.cli.printing.findings import print_trials
    from dq_assets.model.result import Status
    from dq_assets.rules.lint import written_rules

    selection, now = select_rules(_project(root, rules), rules or []), current_time(None)
    rulebook = selection.rulebook
    shared, faults = stand_ins(rulebook)
    if problems := [problem for problem in rulebook.all_problems() + faults if selection.covers(problem.place)]:
        raise RuleError(problems)
    # The rules of a pattern or a template are tried once, where they are written.
    written = [(one, rule) for one in rulebook for rule in written_rules(one) if not rule.origin.pattern]
    written += [(one, rule) for one in shared for rule in written_rules(one)]
    written = [
        (one, rule)
        for one, rule in written
        if selection.covers(rule.place) and rule.origin.defined_at in (None, rule.place)
    ]
    trials: list[Trial] = []
    with progress("Testing") as working_on:
        for table, rule in written:
            working_on(table.name)
            trials += try_examples(rulebook, table, rule, now)
    print_trials(trials, sum(rule.examples is None for _, rule in written), format_)
    unjudged = any(trial.status not in (Status.PASS, Status.FAIL) for trial in trials)
    raise typer.Exit(2 if unjudged else int(not all(trial.ok for trial in trials)))


@app.command()
@collector_paused()
def coverage(
    max_severe: Annotated[int, typer.Option(min=0, help="The most rules of severity high or above for an owner.")] = 50,
    limit: Limit = 20,
    root: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Show where rules are missing or never fire.

    It lists tables with gaps, rules that have not fired in a year, and owners with too many severe rules.
    """
    from dq_assets.cli.printing.findings import print_coverage
    from dq_assets.reports.coverage import coverage as measure
    from dq_assets.reports.queries import read_coverage

    workspace = open_workspace(root)
    not_checked = [f"rules in a file with a mistake: {problem}" for problem in workspace.rulebook.all_problems()]
    try:
        report = read_coverage(workspace, max_severe, may_create_store=False)
    except (StoreError, RuleError) as error:
        report = measure(workspace.rulebook, None, current_time(None), max_severe, workspace.discovered.values())
        not_checked.append(f"which rules have fired, since the store cannot be read ({error})")
    if format_ is Format.JSON:
        print_json({**asdict(report), "not_checked": not_checked})
    else:
        print_coverage(report, not_checked, max_severe, limit)
