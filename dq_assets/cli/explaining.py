"""`dq explain`."""

import typer

app = typer.Typer()
