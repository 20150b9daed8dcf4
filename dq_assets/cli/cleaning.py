"""`dq cleanup`."""

import typer

app = typer.Typer()
