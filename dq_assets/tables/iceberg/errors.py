"""Catalogs and file systems fail with many unrelated exceptions; users get one, with no secret in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError

from dq_assets.model.errors import CommitConflictError, DataError, DqError, UnsupportedTableError
from dq_assets.model.masking import without_secrets


@contextmanager
def lake_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except DqError:
        raise
    except (CommitFailedException, TableAlreadyExistsError):
        raise CommitConflictError(f"{subject} was changed by another writer; try again") from None
    except Exception as error:
        if isinstance(error, ValueError) and "equality deletes" in str(error):
            raise needs_trino(subject) from None
        cause = without_secrets(next(iter(str(error).splitlines()), ""))
        raise DataError(f"{subject}: the lake failed with {type(error).__name__}: {cause}") from None


def needs_trino(table: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"{table} has equality deletes, which PyIceberg cannot read; it needs Trino, or a compaction that applies them"
    )
