"""`dq export`."""

import typer

app = typer.Typer()
