"""Verifies that a table's data files are present and whole, without which its statistics prove nothing."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets.engines.footers import read_footer, row_count
from dq_assets.engines.remote.files import REQUESTS_AT_ONCE
from dq_assets.model.errors import DataError
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.wording import counted


def require_intact(
    table: str,
    rows_by_file: Mapping[str, int | None],
    opened: Callable[[str], Any],
    inspect: Callable[[str, pq.FileMetaData], None] | None = None,
) -> None:
    """Raise DataError if a Parquet file is missing or its footer is wrong. `inspect` may raise one too."""

    def fault(location: str) -> str | None:
        try:
            with opened(location) as file:
                footer = read_footer(file)
        except FileNotFoundError:
            return f"{location} is missing"
        except (pa.ArrowException, OSError) as error:
            return f"{location} cannot be read: {str(error).partition(chr(10))[0][:300].rstrip('.')}"
        if inspect:
            inspect(location, footer)
        found, wanted = row_count(footer), rows_by_file[location]
        if wanted in (None, found):
            return None
        return f"{location} has {counted(found, 'row')}, where the table lists {wanted:,}"

    remote = any(not location.startswith(("/", "file:")) for location in rows_by_file)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        # Threads hide the wait for an object store, and only slow down a local disk.
        first = next(filter(None, (pool.map if remote else map)(fault, rows_by_file)), None)
        pool.shutdown(cancel_futures=True)
    if first:
        raise DataError(without_secrets(f"{table}: the data file {first}; restore it, or delete it from the table"))
