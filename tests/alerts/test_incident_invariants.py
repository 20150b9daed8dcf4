"""What must hold on any timeline: loud failures are heard of, pages are closed, and nothing is said twice."""

from datetime import timedelta
from random import Random

import pytest

from benchmarks.incidents import START, Estate, Table, run
from dq_assets.model.incident import Level, Mute
from dq_assets.model.severity import Severity
from dq_assets.workflows.alerting import update_incidents
from dq_assets.workflows.incident_actions import resolve


def test_a_small_estate_hears_of_each_root_fault(tmp_path):
    _, score = run(tmp_path, seed=3, count=90, days=2, faults=8)
    assert score.reached == score.faults
    assert score.openings < score.failed_checks / 2


def tables_told(estate, name, check, fails, minutes):
    now = START + timedelta(minutes=minutes)
    with estate.workspace.store.write() as records:
        estate.judge(records, name, check, fails, now)
    return [(one.occasion, one.table) for one in update_incidents(estate.workspace, now + timedelta(minutes=5))]


def test_an_old_fault_does_not_explain_a_new_one(tmp_path):
    estate = Estate(tmp_path, [Table("a", [], "team0", 2), Table("b", ["a"], "team1", 2)])
    assert tables_told(estate, "a", "value", True, 0) == [("opened", "a")]
    assert tables_told(estate, "b", "value", True, 5 * 1440) == [("opened", "b")]


def test_a_quiet_root_does_not_keep_a_page_open(tmp_path):
    estate = Estate(tmp_path, [Table("a", [], "team0", 2, severity="low"), Table("b", ["a"], "team1", 1)])
    assert tables_told(estate, "a", "late", True, 0) == []
    assert tables_told(estate, "b", "late", True, 10) == [("opened", "a")]
    assert tables_told(estate, "b", "late", False, 20) == [("resolved", "a")]
    assert tables_told(estate, "b", "late", False, 30) == []


@pytest.mark.parametrize("seed", range(6))
def test_random_timelines(tmp_path, seed):
    random, names = Random(seed), [f"t{number}" for number in range(14)]
    severities = ("high", "high", "warn", "low")
    tables = [
        Table(
            name, random.sample(names, random.randrange(3)), "team0", random.randint(1, 2), 0, random.choice(severities)
        )
        for name in names
    ]
    estate, now, failing = Estate(tmp_path, tables), START, set()
    workspace = estate.workspace

    def wait(*steps):
        nonlocal now
        for minutes in steps:
            now += timedelta(minutes=minutes)
            update_incidents(workspace, now)

    for _ in range(30):
        with workspace.store.write() as records:
            for _ in range(random.choice((1, 1, 3, 25))):
                check = random.choice(names), random.choice(("late", "thin", "value", "held", "build"))
                failing ^= {check}
                estate.judge(records, *check, check in failing, now)
            if random.random() < 0.1:
                until = now + timedelta(hours=2)
                records.mutes.add(Mute(pattern=random.choice(names), until=until, reason="x", who="x", at=now))
            unresolved = records.incidents.unresolved()
        if unresolved and random.random() < 0.1:
            resolve(workspace, random.choice(unresolved).id, "fixed", who="x", now=now)
        wait(random.choice((0, 1, 6, 90, 900)))
    wait(240, 11, 11)
    with workspace.store.write() as records:
        for failure in records.failures.lasting():
            told = records.incidents.get(failure.incident_id).told
            assert not failure.severity.at_least(Severity.HIGH) or (told.is_open and told.level >= Level.ALERT)
        for check in sorted(failing):
            estate.judge(records, *check, False, now)
    wait(1, 240, 11)
    with workspace.store.read() as records:
        assert records.incidents.unresolved() == []
        letters = records.outbox.since(START - timedelta(days=1))
    ringing, opened = set(), []
    for letter in letters:
        keys = set(letter.message.dedup_keys) if letter.route.is_pager else set()
        ringing = ringing - keys if letter.message.occasion == "resolved" else ringing | keys
        opened += [letter.message.incident_ids] if letter.message.occasion == "opened" and letter.message.table else []
    assert any(letter.route.is_pager for letter in letters)
    assert (ringing, len(opened)) == (set(), len(set(opened)))
