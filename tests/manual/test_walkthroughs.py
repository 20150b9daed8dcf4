"""Follows each page that has Python, SQL or a terminal session from top to bottom, and compares what it shows."""

import doctest
import re
import runpy
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest

import dq_assets
from dq_assets.defs import builders
from tests.manual.pages import PAGES
from tests.services.dagster_dev import free_port
from tests.support.dagster_runs import QUIET, Location

FROM_AN_EMPTY_FOLDER = ("README.md", "docs/quickstart.md", "docs/recipes.md")
WEBHOOK_PORT = "8099"
DAY = date(2026, 5, 4)


def assert_shows(shown, printed, where):
    """Batch ids differ from run to run, and `...` stands for any text."""
    want, got = (re.sub(r"\b[a-z][0-9a-f]{12}\b", "BATCH", text) for text in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(want, got, flags), f"{where} shows\n{shown}\nbut it printed\n{printed}"


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def terminal(dq, capsys, monkeypatch, port):
    """Runs a line as a shell would and returns its output; in this process where it can, which saves start-up."""

    def run(line):
        match shlex.split(line, comments=True):
            case ["dq", *arguments]:
                return "".join(dq(*arguments)[1:])
            case ["export", assignment]:
                monkeypatch.setenv(*assignment.split("=", 1))
            case ["git", *arguments]:
                author = ["-c", "user.name=reader", "-c", "user.email=reader@example.com"]
                return subprocess.check_output(["git", *author, *arguments], text=True)
            case ["cat", path]:
                return Path(path).read_text()
            case ["python", script, "&"]:
                server = background.enter_context(subprocess.Popen([sys.executable, script]))
                background.callback(server.terminate)
                while server.poll() is None:
                    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.05)
            case ["python", script, *arguments]:
                monkeypatch.setattr("sys.argv", [script, *arguments])
                runpy.run_path(script, run_name="__main__")
            case _:
                pytest.fail(f"teach this test to run: {line}")
        return "".join(capsys.readouterr())

    with ExitStack() as background:
        yield run


def sample_project(make_project):
    """What the other pages take for granted: a project with some history, a frame, and a user's definitions."""
    project = make_project(
        "table: finance.payments\ntier: 1\npartition_by: day\nchecks: [range: {column: amount, min: 0}]",
        "table: finance.daily_revenue\nquery: SELECT day, SUM(amount) AS total FROM finance.payments GROUP BY day",
        "table: orders",
    )
    frame = pa.table({"payment_id": ["P20260504-00017"], "day": [DAY], "amount": [10]})
    project.publish("finance.payments", frame.set_column(2, "amount", [[-1]]), DAY)
    project.incidents()
    project.publish("finance.payments", frame, DAY)
    project.build("finance.daily_revenue")
    project.publish("orders", frame)
    project.discover()
    project.incidents()
    return {"dq_assets": dq_assets, "dg": dg, "frame": frame, "defs": dg.Definitions([dg.AssetSpec("orders")])}


@pytest.mark.parametrize("page", [page for page in PAGES if page.examples("python", "console", "sql")], ids=str)
def test_a_page_can_be_followed(page, tmp_path, monkeypatch, capsys, make_project, terminal, port):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(builders, "_registered", {})
    from_nothing = str(page) in FROM_AN_EMPTY_FOLDER
    names = {} if from_nothing else sample_project(make_project)
    if page.examples("sql"):
        dq_assets.Project().export()
    for block in page.examples("yaml", "python", "text", "console", "sql"):
        block = replace(block, text=block.text.replace(WEBHOOK_PORT, str(port)))
        if block.file and from_nothing:
            block.save(tmp_path)
        elif block.language == "python":
            capsys.readouterr()
            exec(compile(block.text, tmp_path / "example.py", "exec"), names)
        elif block.language == "text":
            assert_shows(block.text, capsys.readouterr().out, block)
        elif block.language == "console":
            for line, _, shown in (step.partition("\n") for step in re.split(r"(?m)^\$ ", block.text)[1:]):
                assert_shows(shown, terminal(line), f"{block}, {line},")
        elif block.language == "sql":
            assert dq_assets.Project().sql(block.text).num_rows, f"{block} finds nothing"

    # A function has not run until Dagster calls it.
    for builder in builders.registered():
        assert Location(tmp_path).run(builder.draft.name).materialized == [builder.draft.name]
    for asset in (value for value in names.values() if isinstance(value, dg.AssetsDefinition)):
        assert dg.materialize([asset], run_config=QUIET).success
