"""The commands that help to write rules and contracts: import, suggest, rules, schema and contract."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dq_assets.cli.options import HERE, AsFormat, ChangedSince, Format, Root, open_workspace
from dq_assets.cli.printing.output import print_json, print_listing, print_table, progress, say
from dq_assets.model.errors import DqError
from dq_assets.model.wording import counted

if TYPE_CHECKING:
    from dq_assets.rules.rulebook import Rulebook

app = typer.Typer()
Force = Annotated[bool, typer.Option("--force", help="Replace rule files that exist.")]
contract = typer.Typer(help="Compare versions of a data contract.", no_args_is_help=True)
app.add_typer(contract, name="contract")


@app.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders, optionally after gx, dbt or soda.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")] = Path("rules"),
    table: Annotated[str | None, typer.Option(help="The table's name, or for dbt and Soda like 'sales.*'.")] = None,
    force: Force = False,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Turn Great Expectations, dbt or Soda checks into rules.

    It reads suites, dbt projects and manifests, and SodaCL files. It writes rule files, and lists what it left out.
    """
    from dq_assets.rules.generating.drafting import save
    from dq_assets.rules.importers.fitting import files_for
    from dq_assets.rules.importers.reading import IMPORTERS, read_paths

    importers = IMPORTERS
    if len(paths) > 1 and (word := str(paths[0]).lower()) in IMPORTERS:
        importers, paths = {word: IMPORTERS[word]}, paths[1:]
    imported = read_paths(paths, importers, table)
    files, left_out = files_for(out, imported)
    advice = list(dict.fromkeys(one.advice for _, one in imported if one.advice and one.tables))
    # Only a file that is meant as a pattern says what it excludes.
    if any("*" in file.table and "exclude" not in file.document for file in files):
        raise DqError(f'--table "{table}": a pattern is for dbt and Soda only; give the whole name')
    save(files, out, overwrite=force)
    if format_ is Format.JSON:
        written = [{"table": file.table, "file": str(file.path(out)), "rules": file.rules} for file in files]
        left = [
            {"file": item.place.file, "line": item.place.line, "what": item.what, "why": item.why} for item in left_out
        ]
        print_json({"written": written, "left_out": left, "advice": advice})
    else:
        for file in files:
            say(f"Wrote {file.path(out)} (rules: {file.rules})")
        say(f"Left out ({len(left_out)}):" if left_out else "Nothing was left out." if files else "")
        for item in left_out:
            say(f"{item.place}: {item.what}: {item.why}")
        for sentence in advice:
            say(sentence)
    if not files:
        raise DqError(f"nothing to import in {', '.join(map(str, paths))}; give GX suites, dbt schema files or SodaCL")


@app.command()
def suggest(
    table: Annotated[str, typer.Argument(help="A table's name, or the path of a data file.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="A file, folder or glob to read instead of the lake.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A folder to write to. By default it is printed.")
    ] = None,
    force: Force = False,
    root: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Profile a table and draft rules for it.

    Each rule comes with a reason, passes today, and is likely to pass tomorrow.
    """
    import yaml

    from dq_assets.api.suggest import suggest_rules
    from dq_assets.audit.profiling.column_facts import MAX_COLUMNS
    from dq_assets.rules.generating.drafting import save

    with progress("Profiling"):
        file, columns = suggest_rules(table, data and data.removeprefix(f"{table}="), root)
    if len(columns) > MAX_COLUMNS:
        print(f"Only the first {MAX_COLUMNS} of {counted(len(columns), 'column')} were profiled.", file=sys.stderr)
    if out:
        save([file], out, overwrite=force)
    if format_ is Format.JSON:
        print_json(yaml.safe_load(file.text))
    else:
        say(f"Wrote {file.path(out)} (rules: {file.rules})" if out else file.text.rstrip())


@app.command()
def rules(
    table: Annotated[str | None, typer.Argument(help="A table's name; by default all tables.")] = None,
    changed_since: ChangedSince = None,
    root: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """List a table's rules, and where each comes from.

    Those of patterns, templates and its tier are included. Exits with 2 if a rule file has a mistake.
    """
    from dq_assets.authoring.effective_rules import rule_facts
    from dq_assets.authoring.git_history import changes_since

    workspace, columns = open_workspace(root), ["id", "severity", "expected", "source"]
    if changed_since is not None:
        rows = [change.to_dict() for change in changes_since(workspace, changed_since, table)]
        print_listing(rows, format_, f"No rule has changed since {changed_since}.", ["table", "change", *columns])
        return
    if table is None:
        workspace.rulebook.require_sound()
    tables = [workspace.rulebook.usable(table)] if table else list(workspace.rulebook)
    rows = [rule_facts(one, rule) for one in tables for rule in one.rules]
    print_listing(rows, format_, "There is no rule.", columns if table else ["table", *columns])


@app.command()
def schema() -> None:
    """Print the JSON Schema of rule files, for an editor."""
    from dq_assets.rules.generating.json_schema import rule_file_schema

    print_json(rule_file_schema())


@contract.command()
def diff(
    old: Annotated[Path, typer.Argument(help="The contract as it is agreed.")],
    new: Annotated[Path, typer.Argument(help="The contract as it is proposed.")],
    project: Root = HERE,
    format_: AsFormat = Format.TABLE,
) -> None:
    """Compare two versions of a contract.

    It says whether each change is additive or breaking, and names the consumers that are affected.

    Exits with 1 if the version bump is too small, and with 2 if a contract cannot be read.
    """
    from dq_assets.rules.contracts.changes import compare, consumers_of
    from dq_assets.rules.contracts.reading import load_contract

    before, after = load_contract(old), load_contract(new)
    found = compare(before, after)
    changes = [
        {
            "class": change.effect,
            "dataset": change.dataset,
            "subject": change.subject,
            "change": change.description,
            "place": str(change.place),
        }
        for change in found.changes
    ]
    consumers = consumers_of([before, after], _project_tables(project), {change.dataset for change in found.changes})
    if format_ is Format.JSON:
        print_json(
            {
                "old_version": before.version,
                "new_version": after.version,
                "bump": str(found.bump),
                "required_bump": str(found.needed),
                "ok": found.enough,
                "policy": found.policy,
                "changes": changes,
                "consumers": [consumer.model_dump() for consumer in consumers],
            }
        )
    else:
        if changes:
            print_table(changes)
            named = [f"{one.name} ({', '.join(filter(None, (one.kind, one.owner)))})" for one in consumers]
            say(f"\nConsumers: {', '.join(named) or 'none is known'}\nPolicy: {found.policy}")
        else:
            say("No promise changed.")
        versions = f"{before.version} -> {after.version}"
        too_small = f"{versions} is too small a bump; set the version to {found.least_version} or later."
        say(f"{versions} is enough." if found.enough else too_small)
    raise typer.Exit(0 if found.enough else 1)


def _project_tables(root: Path) -> "Rulebook | None":
    """Return the project's rules, or None in a producer's repository that is not a project."""
    from dq_assets.rules.settings.project import settings_path

    is_project = root != HERE or (root / "rules").is_dir() or settings_path(root)
    return open_workspace(root).rulebook if is_project else None
