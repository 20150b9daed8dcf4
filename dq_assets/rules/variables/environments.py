"""Reads `vars` and `environments`, and gives the variables of the chosen environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema

from dq_assets.model.errors import RuleError, suggestion
from dq_assets.model.queries.filled import Argument
from dq_assets.model.values import Strict, Text
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, line_of

ENVIRONMENT_VARIABLE = "DQ_ENV"


def _value(given: Any) -> str | tuple[str, ...]:
    if isinstance(given, str):
        return given
    if isinstance(given, list | tuple) and given and all(isinstance(item, str) for item in given):
        return tuple(given)
    raise ValueError("expected one value, or a list of values")


Name = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
Value = Annotated[
    str | tuple[str, ...], PlainValidator(_value), WithJsonSchema({"type": ["string", "number", "boolean", "array"]})
]


class Environment(Strict):
    vars: dict[Name, Value] = Field({}, description="The variables that differ here.")
    store: Text | None = Field(None, description="Its own store.")


class EnvironmentKeys(Strict):
    vars: dict[Name, Value | None] = Field({}, description="Values for `${name}` in rule files.")
    environments: dict[Text, Environment] = Field({}, description="Chosen by `--env` or `DQ_ENV`.")


@dataclass(frozen=True)
class Variables:
    """What `${name}` may stand for."""

    arguments: Mapping[str, Argument] = field(default_factory=dict)
    # Those that are declared with no value, and that the environment does not set.
    unset: frozenset[str] = frozenset()
    environment: str = ""
    # Whether dq.yaml has `vars` or `environments`. Otherwise, a rule may be looking for the text `${name}`.
    in_use: bool = False

    def why_unknown(self, name: str) -> str:
        if name in self.unset and self.environment:
            return f"${{{name}}} has no value; set it under environments.{self.environment}.vars in dq.yaml"
        if name in self.unset:
            return f"${{{name}}} has no value; choose an environment that sets it, with --env or DQ_ENV"
        hint = suggestion(name, [*self.arguments, *self.unset]).removesuffix("?")
        return f"unknown variable ${{{name}}} ({hint}); add it to vars in dq.yaml, or write $${{{name}}} for the text"


def chosen_environment(given: str | None) -> str:
    """Return the environment that was asked for, else that of `DQ_ENV`. Empty text is none."""
    return os.environ.get(ENVIRONMENT_VARIABLE, "") if given is None else given


def read_variables(document: Any, environment: str, reader: FileReader) -> Variables:
    """Return the environment's variables from the content of `dq.yaml`, or raise RuleError."""
    written = document.split(EnvironmentKeys.model_fields)[0] if isinstance(document, Map) else Map()
    if not written:  # such a project is the same everywhere, and DQ_ENV may be set for another
        return Variables()
    keys = reader.validate(EnvironmentKeys, written, 1)
    if keys is None:
        raise RuleError(reader.problems)
    for name, one in keys.environments.items():
        # A misspelt name would leave the usual value in force.
        for unknown in one.vars.keys() - keys.vars.keys():
            message = f'environments.{name}: "{unknown}" is not declared under vars; {suggestion(unknown, keys.vars)}'
            reader.refuse(line_of(written, ("environments", name, "vars", unknown), 1), message)
    if environment and environment not in keys.environments:
        hint = suggestion(environment, keys.environments)
        reader.refuse(
            written.lines.get("environments", 1), f'unknown environment "{environment}" (--env or DQ_ENV); {hint}'
        )
    if reader.problems:
        raise RuleError(reader.problems)
    values = {**keys.vars, **(keys.environments[environment].vars if environment else {})}
    arguments = {name: Argument(value) for name, value in values.items() if value is not None}
    return Variables(arguments, frozenset(values.keys() - arguments.keys()), environment, in_use=True)
