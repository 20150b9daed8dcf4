"""Catalogs and file systems fail with many unrelated exceptions; users get one, with no secret in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError

from dq_assets.model.errors import CommitConflictError, DataError, DqError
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
        cause = without_secrets(next(iter(str(error).splitlines()), ""))
        raise DataError(f"{subject}: the lake failed with {type(error).__name__}: {cause}") from None
