"""Gives every command the option `--env`."""

import os
from typing import Annotated, Any

import typer

# As in rules/variables/, which `dq --help` should not pay for importing.
_VARIABLE = "DQ_ENV"


def _declaration(
    env: Annotated[
        str | None, typer.Option(metavar="NAME", help="An environment of dq.yaml; by default $DQ_ENV.")
    ] = None,
) -> None:
    """Declares the option, since Typer makes options only from a function's parameters."""


def add_env_option(command: Any) -> None:
    """Add `--env` to a command, or to those of a group. It sets `DQ_ENV` while the command runs."""
    declaring = typer.Typer(add_completion=False)
    declaring.command()(_declaration)
    _add(command, typer.main.get_command(declaring).params)


def _add(command: Any, options: list[Any]) -> None:
    if hasattr(command, "commands"):
        for inner in command.commands.values():
            _add(inner, options)
        return
    run = command.callback

    def in_environment(*, env: str | None = None, **given: Any) -> Any:
        before = os.environ.get(_VARIABLE)
        if env is None:
            return run(**given)
        os.environ[_VARIABLE] = env
        try:
            return run(**given)
        finally:
            del os.environ[_VARIABLE]
            os.environ.update({} if before is None else {_VARIABLE: before})

    command.params += options
    command.callback = in_environment
