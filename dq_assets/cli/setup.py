"""Commands that set a project up."""

from pathlib import Path
from typing import Annotated

import typer

from dq_assets.cli.options import HERE, open_workspace
from dq_assets.model.errors import DqError

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="The project's folder.")] = HERE) -> None:
    """Create a project's rules folder and its store, where they are missing."""
    from dq_assets.cli.output import say

    try:
        (folder / "rules").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DqError(f"{folder / 'rules'} cannot be created: {error.strerror}; name a folder you can write") from None
    open_workspace(folder).open_store(create=True)
    say(f"{folder.resolve()} is ready. Add a file for each table under rules/.")
