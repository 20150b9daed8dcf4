"""Gives every command the option `--env`."""

import os
from typing import Any

from typer.core import TyperOption

# As in rules/variables/, which `dq --help` should not pay for importing.
_VARIABLE = "DQ_ENV"


def add_env_option(command: Any) -> None:
    """Add `--env` to a command, or to those of a group. It sets `DQ_ENV` while the command runs."""
    if hasattr(command, "commands"):
        for inner in command.commands.values():
            add_env_option(inner)
        return
    run = command.callback

    def in_environment(*, env: str | None = None, **options: Any) -> Any:
        before = os.environ.get(_VARIABLE)
        if env is None:
            return run(**options)
        os.environ[_VARIABLE] = env
        try:
            return run(**options)
        finally:
            del os.environ[_VARIABLE]
            os.environ.update({} if before is None else {_VARIABLE: before})

    help_ = f"An environment of dq.yaml; by default ${_VARIABLE}."
    command.params.append(TyperOption(param_decls=["--env"], metavar="NAME", help=help_, required=False))
    command.callback = in_environment
