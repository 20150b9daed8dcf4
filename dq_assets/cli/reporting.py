"""`dq report`."""

import typer

app = typer.Typer()
