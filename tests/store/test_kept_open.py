import shutil

import pytest

from dq_assets.model.errors import StoreError
from dq_assets.store.store import Store


def move(store, position):
    with store.write() as records:
        records.events.move_cursor("c", position)


def position(store):
    with store.read() as records:
        return records.events.cursor("c")


def test_each_transaction_still_stands_alone(tmp_path):
    store, other = Store(tmp_path / "store.db", create=True), Store(tmp_path / "store.db")
    with store.kept_open():
        move(store, 1)
        with pytest.raises(ZeroDivisionError), store.kept_open(), store.write() as records:
            records.events.move_cursor("c", 2)
            assert position(store) == 1
            raise ZeroDivisionError
        assert (position(store), position(other)) == (1, 1)
        move(other, 3)
        assert position(store) == 3
    assert not (tmp_path / "store.db-wal").exists()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_that_is_gone_is_not_used(tmp_path, replaced):
    path = tmp_path / "store.db"
    store = Store(path, create=True)
    with store.kept_open():
        move(store, 1)
        path.rename(tmp_path / "old.db")
        if replaced:
            shutil.copy(tmp_path / "old.db", path)
        with pytest.raises(StoreError, match="the gate is shut"):
            move(store, 2)
