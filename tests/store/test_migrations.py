import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dq_assets.model.errors import StoreError
from dq_assets.store.schema import metadata
from dq_assets.store.store import Store


@pytest.fixture
def path(tmp_path):
    Store(tmp_path / "store.db", create=True)
    return tmp_path / "store.db"


def test_the_migrations_make_the_schema(path):
    with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []


@pytest.mark.parametrize("create", [False, True])
def test_a_newer_store_is_refused(path, create):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer than this release"):
        Store(path, create=create)


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_an_emptied_or_damaged_store_shuts_the_gate(path, content):
    path.write_bytes(content)
    with pytest.raises(StoreError, match="the gate is shut"):
        Store(path)


def test_creating_a_store_again_keeps_what_it_holds(path):
    with Store(path).write() as records:
        records.events.move_cursor("builds", 7)
    with Store(path, create=True).read() as records:
        assert records.events.cursor("builds") == 7
