"""A catalog or a bucket that hangs, and a commit whose answer never comes."""

import json
from contextlib import nullcontext
from itertools import count

import pytest
import yaml

import dq_assets
from dq_assets.model.errors import DqError, SourceBusyError
from tests.support.frames import DAY1, DAY2, PAYMENTS, payments, values
from tests.support.rest_catalog import failure, rest_catalog

T = "finance.payments"
ROWS = payments(DAY2, range(1, 5), currency=["EUR"] * 3 + ["XXX"])
TIMED_OUT = "did not answer in time; try again, or raise wait under limits"


@pytest.fixture
def server(tmp_path):
    with rest_catalog(tmp_path) as running:
        yield running


@pytest.fixture
def start(write_rules, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def start(catalog, wait="2s"):
        write_rules(PAYMENTS + "write: append\n")
        settings = {"sources": {"lake": {"catalog": catalog}}, "limits": {"wait": wait}}
        (tmp_path / "dq.yaml").write_text(json.dumps(settings))
        project = dq_assets.Project(tmp_path)
        project.workspace.open_store(create=True)
        return project

    return start


@pytest.fixture
def project(start, server):
    project = start({"uri": server.url})
    assert project.publish(T, payments(DAY1, [0])).published
    return project


def work_as_usual(method, path, work):
    return work()


def at_the_next_commit(server, answer):
    commits = count()

    def handle(method, path, work):
        is_it = method == "POST" and path.endswith("/payments") and not next(commits)
        return answer(work) if is_it else work()

    server.handle = handle


def published_once(project):
    assert project.publish(T, ROWS, idempotency_key="k").published
    assert (values(project.read(T)), values(project.quarantined(T))) == ([0, 1, 2, 3], [4])
    assert not [batch for batch in project.batches(T) if batch.state == "pending"]


@pytest.mark.parametrize("login", ["none", "credential", "oauth2"])
def test_a_catalog_that_hangs_from_the_start_is_given_up(start, server, tmp_path, monkeypatch, login):
    catalog = {"uri": server.url}
    if login == "credential":
        catalog |= {"credential": "id:secret", "oauth2-server-uri": f"{server.url}/v1/oauth/tokens"}
    elif login == "oauth2":  # nested, so only PyIceberg's own file can say it
        oauth2 = {"client_id": "id", "client_secret": "secret", "token_url": f"{server.url}/v1/oauth/tokens"}
        own = {"catalog": {"lake": {"auth": {"type": "oauth2", "oauth2": oauth2}}}}
        (tmp_path / ".pyiceberg.yaml").write_text(yaml.safe_dump(own))
        monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))
    asked = []
    server.handle = lambda method, path, work: asked.append(path)
    with pytest.raises(SourceBusyError, match=TIMED_OUT):
        start(catalog, "1s").publish(T, ROWS)
    assert asked == ["/v1/config" if login == "none" else "/v1/oauth/tokens"]


def test_a_hanging_catalog_is_one_fault_of_its_source_that_ends_by_itself(project, server, dq):
    server.handle = lambda method, path, work: None if path.endswith("/payments") else work()
    code, *shown = dq("watch")
    assert code and TIMED_OUT in " ".join("".join(shown).split())
    with project.workspace.store.read() as records:
        assert [one.table for one in records.failures.lasting()] == ["source lake"]
    server.handle = work_as_usual
    project.watch()
    with project.workspace.store.read() as records:
        assert not records.failures.lasting()


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_with_no_clear_answer_is_published_once(project, server, lands):
    at_the_next_commit(server, lambda work: (lands and work(), None)[1])
    with nullcontext() if lands else pytest.raises(DqError, match="CommitStateUnknown"):
        assert project.publish(T, ROWS, idempotency_key="k").published
    assert values(project.read(T)) == ([0, 1, 2, 3] if lands else [0])
    published_once(project)


def test_a_commit_that_lands_after_it_was_given_up_is_not_published_again(project, server):
    late = []
    at_the_next_commit(server, lambda work: (late.append(work), failure(504))[1])
    with pytest.raises(DqError):
        project.publish(T, ROWS, idempotency_key="k")
    assert late[0]()[0] == 200
    published_once(project)


def test_a_bucket_that_hangs_is_given_up(start, server):
    keys = {"s3.endpoint": server.url, "s3.access-key-id": "id", "s3.secret-access-key": "secret"}
    keys |= {"s3.region": "us-east-1", "s3.retry-strategy-impl": "tests.support.rest_catalog.NoRetries"}
    project = start({"uri": "sqlite:///catalog.db", "warehouse": "s3://bucket/lake", **keys}, "1s")
    server.handle = lambda method, path, work: None
    with pytest.raises(SourceBusyError, match=TIMED_OUT):
        project.publish(T, ROWS)
