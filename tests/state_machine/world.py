"""A real project beside its model, and the assertions that compare the two after each step."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from functools import cache
from itertools import count
from pathlib import Path
from unittest.mock import patch

import dq_assets
from dq_assets.model.errors import DataError
from dq_assets.status.health import statuses
from dq_assets.store.store import Store
from tests.state_machine.files import RuleFiles
from tests.state_machine.lakes import frame, rows_in
from tests.state_machine.model import Model
from tests.state_machine.rules import INSTANTS, QUIET, SERIOUS, Row, Rule, RuleFile

TABLE, BYSTANDER, DEPENDANT = "shop.orders", "shop.people", "shop.totals"
BYSTANDER_FILE = RuleFile(1, (Rule("range", 0, "block"),), grain=None)
DEPENDANT_FILE = f"table: {DEPENDANT}\nquery: SELECT id FROM {TABLE}\ndefaults: {json.dumps(QUIET)}\n"
MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
# Values that some edit of the rules makes good and another bad.
DOUBTFUL = [{"amount": amount} for amount in (-50, -5, 5, 500, 5000, None)] + [{"code": "x"}, {"code": "y"}]


@cache
def empty_store():
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        Store(Path(folder, "store.db"), create=True)
        return Path(folder, "store.db").read_bytes()


class World:
    def __init__(self, lake_type, file, through=()):
        self._exits = ExitStack()
        self.folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory(dir=MEMORY)))
        self.lake = self._exits.enter_context(closing(lake_type(self.folder)))
        self.model = Model(file)
        self.log = []
        self.elapsed = timedelta()
        self._ids = count(1)
        self._exits.enter_context(patch("dq_assets.model.clock.datetime", self._clock()))

        # The store and the lake are outside the project's folder, as they are when several machines share them.
        store = self.folder / "store.db"
        store.write_bytes(empty_store())
        self.store = self._exits.enter_context(closing(sqlite3.connect(store)))
        self.root = self.folder / "project"
        (self.root / "rules").mkdir(parents=True)
        settings = {"sources": {"lake": self.lake.source}, "store": str(store), "pipeline_version": "1"}
        (self.root / "rules/people.yaml").write_text(BYSTANDER_FILE.text(BYSTANDER))
        (self.root / "rules/totals.yaml").write_text(DEPENDANT_FILE)
        self.files = RuleFiles(self.root, TABLE, settings, through)
        self.files.write(file)
        self.project = dq_assets.Project(self.root)
        # Opening SQLite for each transaction would take a fifth of a run.
        self._exits.enter_context(self.project.workspace.store.kept_open())

        self.lake.create(BYSTANDER)
        self.lake.append(BYSTANDER, frame([Row(0, 0, None)]))
        self.bystander_is_bad = False
        # As of the last pass. None while it cannot be told.
        self.bystander_status = None

    def _clock(self):
        world = self

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + world.elapsed

        return Clock

    def close(self):
        self._exits.close()

    def say(self, text):
        """Adds to the current step's line in the log."""
        self.log[-1] += f" {text}"

    def fresh_project(self):
        """The project on a machine that has only its checkout."""
        root = self.folder / f"machine{self.model.step}"
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns(".dq"))
        return dq_assets.Project(root)

    def new_rows(self, random, number, instants=(*INSTANTS, None), keys=(), doubtful=0.3):
        rows, keys = [], list(keys)
        for _ in range(number):
            id_ = next(self._ids)
            choices = self.bad_values(*SERIOUS) if random.random() < 0.5 else ()
            values = random.choice(choices or DOUBTFUL) if random.random() < doubtful else {}
            rows.append(Row(id_, keys.pop() if keys else id_, random.choice(instants), **values))
        return frozenset(rows)

    def bad_values(self, *severities):
        return [values for values in DOUBTFUL if self.model.file.breaking([Row(0, 0, None, **values)], *severities)]

    def known_keys(self, random):
        """Up to two keys of rows that are published, quarantined or held."""
        model = self.model
        groups = [model.rows, model.quarantine, *(offer.rows for offer in model.held.values())]
        return sorted({random.choice(sorted(group)).key for group in random.choices(groups, k=2) if group})

    def open_holds(self, in_place):
        held = (one for one in self.project.batches(TABLE) if one.state == "held" and not one.branch)
        return [one.id for one in held if one.in_place == in_place]

    def described(self, table):
        workspace = self.project.workspace
        with workspace.store.read() as records:
            return statuses(workspace.rulebook, records, workspace.rulebook.known(table))[0]

    def overrides(self):
        with self.project.workspace.store.read() as records:
            return records.overrides.of(TABLE)

    def check_status(self):
        if not (demands := list(self.model.demands())):
            return
        status = self.project.status(TABLE)
        self.say(f"[{status}]")
        for allowed, why in demands:
            assert status in allowed, f"{TABLE} is {status}, but {why}. Its reasons: {self.described(TABLE).reasons}"

    def check_bystander(self):
        # A file that names no table closes them all, unless the store still knows what it described.
        could_be_about_any = self.model.file_fault == "unnamed" and self.model.since(0, "forgotten")
        if self.bystander_status and not could_be_about_any:
            status = self.project.status(BYSTANDER)
            assert status == self.bystander_status, f"the bystander is {status}: {self.described(BYSTANDER).reasons}"

    def check_rows(self):
        """Offered rows = published + quarantined + held + deliberately removed, and each is where it should be."""
        model = self.model
        found = self.lake.read(TABLE)
        assert (found is not None) == model.exists, "the table should exist" if model.exists else "a table appeared"
        published = rows_in(found) if model.exists else []
        assert published == sorted(model.rows), f"the table has {published}, and should have {sorted(model.rows)}"
        model.spare_columns = frozenset(found.column_names if model.exists else ()) - set(Row._fields)
        if model.exists and "history" in self.lake.abilities:
            model.history.setdefault(self.lake.version(TABLE), model.version())
        quarantined = self.own_quarantined_rows()
        expected = sorted(model.quarantine)
        assert quarantined == expected, f"the quarantine has {quarantined}, and should have {expected}"
        held = [row for offer in model.held.values() for row in offer.rows]
        accounted = {row.id for row in (*published, *quarantined, *held)} | model.removed_ids
        assert accounted == model.offered_ids, f"rows {accounted ^ model.offered_ids} are not accounted for"

    def own_quarantined_rows(self):
        """Without the copies of rows that stay in the table, whose batch ids start with w."""
        found = self.lake.read(f"{TABLE}__quarantine") if "gate" in self.lake.abilities else None
        if found is None or not len(found):
            return []
        return rows_in(found.filter([not batch.startswith("w") for batch in found["_dq_batch"].to_pylist()]))

    def check_held_rows(self, batch_ids=None):
        """Held batches are on record, and their rows can be read."""
        model = self.model
        if model.file_fault or not model.held:
            return
        on_record = self.open_holds(in_place=False)
        assert set(on_record) == set(model.held), f"{on_record} are held, and {list(model.held)} should be"
        for batch_id in batch_ids or model.held:
            try:
                ids = self.project.sql(f"SELECT id FROM dq_batch('{batch_id}')")["id"].to_pylist()
            except DataError as error:
                raise AssertionError(f"the held rows of {batch_id} are lost: {error}") from error
            assert sorted(ids) == sorted(row.id for row in model.held[batch_id].rows), f"{batch_id} has rows {ids}"
