import os
import signal
import socket
import sys
from textwrap import dedent

import pytest
from hypothesis import HealthCheck, settings

import dq_assets

os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
# A background job starts with SIGINT ignored. Dagster copies that to SIGTERM, which then ends no test server.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def no_region_lookup():
    """Without a region, PyIceberg asks AWS itself about the bucket, whatever the endpoint is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyarrow.fs.resolve_s3_region", lambda bucket: pytest.fail(f"give {bucket} an s3.region"))
        yield


@pytest.fixture
def write_rules(tmp_path):
    """Writes each text as a rule file, named after the table on its first line."""

    def write(*texts):
        (tmp_path / "rules").mkdir(exist_ok=True)
        for text in map(dedent, texts):
            name = text.strip().splitlines()[0].split(":")[1].strip()
            (tmp_path / "rules" / f"{name}.yaml").write_text(text.lstrip("\n"))
        return tmp_path

    return write


@pytest.fixture(params=["disk", "bucket"])
def either_store(request, monkeypatch):
    """Run a test again with its Iceberg and Delta files read as those in a bucket are, which needs no server."""
    for package in ("iceberg.read", "delta") if request.param == "bucket" else ():
        monkeypatch.setattr(f"dq_assets.tables.{package}.files.local_path", lambda location: None)


@pytest.fixture
def closed():
    """A loopback address that refuses connections, and that nothing else can take."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def make_project(write_rules):
    return lambda *texts: dq_assets.Project(write_rules(*texts))


@pytest.fixture
def dq(tmp_path, capsys, monkeypatch):
    """Runs the command in the project's folder; returns its exit code, output and error output."""
    from dq_assets.cli.main import main

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["dq", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return (exit_.value.code or 0, *capsys.readouterr())

    return run


def pytest_collectstart():
    """pygal installs an import hook that lacks `find_spec`, which pytest calls on every hook to import a package."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
