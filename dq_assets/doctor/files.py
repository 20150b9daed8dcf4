"""Checks the rule files, and the environment variables and extras that the project needs."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from dq_assets.doctor.probe import PartProbe, ProbeResult, ok, problem, warning
from dq_assets.model.errors import Place, Problem, RuleError, missing_extra
from dq_assets.model.privacy.masking import note_secrets, without_secrets
from dq_assets.model.values import listing
from dq_assets.project.workspace import Workspace, store_address
from dq_assets.rules.settings.project import expand_environment
from dq_assets.rules.settings.teams import Teams

# Other parts run into the problems of these.
SHARED_PARTS = ("environment", "extras")
MOST_PROBLEMS = 20
# A shorter value, such as a port, would blank parts of unrelated words.
SHORTEST_SECRET = 6
_MODULES = {"delta": "deltalake", "postgres": "psycopg", "snowflake": "snowflake", "spark": "pyspark", "trino": "trino"}


def probes(workspace: Workspace, teams: Teams) -> Iterator[PartProbe]:
    yield PartProbe("rule files", _rules(workspace))
    yield PartProbe("environment", _environment(workspace, teams))
    yield PartProbe("extras", _extras(workspace))


def _rules(workspace: Workspace) -> Iterator[ProbeResult]:
    if problems := workspace.rulebook.all_problems():
        yield from (problem(str(one)) for one in problems[:MOST_PROBLEMS])
        if rest := problems[MOST_PROBLEMS:]:
            yield problem(f"and {len(rest):,} more; run dq lint")
    elif tables := workspace.rulebook.tables:
        yield ok(f"they load (tables: {len(tables):,}); dq lint checks their columns and SQL")
    else:
        yield warning("no file names a table; run dq discover, or add a file under rules/")


def _texts(given: Any, *path: str | int) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(given, str):
        yield path, given
    elif isinstance(given, dict | list | tuple):
        for key, value in given.items() if isinstance(given, dict) else enumerate(given):
            yield from _texts(value, *path, key)


def _settings(workspace: Workspace) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield each text of dq.yaml in which `${NAME}` is filled in, with the keys that lead to it."""
    return _texts(workspace.settings.model_dump(exclude={"tables", "tiers", "sets", "vars", "environments"}))


def _variables(workspace: Workspace, teams: Teams) -> list[tuple[str, Place]]:
    written = [(text, workspace.settings.place(*path)) for path, text in _settings(workspace)]
    for team in teams.listed.values():
        channels = (*team.channels.page, *team.channels.alert, *team.channels.digest)
        secrets = filter(None, (channel.url or channel.pagerduty for channel in channels))
        written += [(secret.get_secret_value(), team.place) for secret in secrets]
    return [(name, place) for text, place in written for name in re.findall(r"\$\{(\w+)\}", text)]


def _environment(workspace: Workspace, teams: Teams) -> Iterator[ProbeResult]:
    variables, unset = _variables(workspace, teams), list[Problem]()
    for name, place in variables:
        try:
            expand_environment(f"${{{name}}}", place)
        except RuleError as error:
            unset += error.problems
    if unset and (workspace.root / ".env").exists():
        yield warning("dagster dev reads .env, and dq does not; export its variables")
    if unset:
        raise RuleError(unset)
    names = sorted({name for name, _ in variables})
    yield ok(f"set: {listing(names)}" if names else "no variable is needed")


def _needed_extras(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """Yield each part that needs an extra, with the extra's name."""
    for name, source in workspace.settings.sources.items():
        if source.type == "delta":
            yield f'the delta source "{name}"', "delta"
        elif source.engine_name in _MODULES:
            yield source.engine_name.title(), source.engine_name
    with suppress(RuleError):  # the store's own probe says so
        if isinstance(store_address(workspace.root, workspace.settings), str):
            yield "A PostgreSQL store", "postgres"


def _extras(workspace: Workspace) -> Iterator[ProbeResult]:
    needed = sorted(set(_needed_extras(workspace)))
    missing = [missing_extra(what, extra) for what, extra in needed if find_spec(_MODULES[extra]) is None]
    yield from (problem(str(error)) for error in missing)
    if not missing:
        extras = sorted({extra for _, extra in needed})
        yield ok(f"installed: {listing(extras)}" if extras else "none is needed")


def secret_hider(workspace: Workspace, teams: Teams) -> Callable[[str], str]:
    """Return a function that removes the project's secrets from a text, since a server's error can quote them."""
    for path, text in _settings(workspace):
        note_secrets({str(path[-1]): text})
    shown = {os.environ.get(name, ""): f"${{{name}}}" for name, _ in _variables(workspace, teams)}
    secrets = sorted((secret for secret in shown if len(secret) >= SHORTEST_SECRET), key=len, reverse=True)

    def hide(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, shown[secret])
        return without_secrets(text)

    return hide
