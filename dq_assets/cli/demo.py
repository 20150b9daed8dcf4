"""`dq demo`."""

import typer

app = typer.Typer()
