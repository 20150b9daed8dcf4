"""`dq register`."""

import typer

app = typer.Typer()
