import logging
from collections.abc import Callable
from pathlib import Path

import duckdb
import yaml
from soda_contract import contract, findings
from soda_core.contracts import verify_contract_locally
from soda_duckdb import DuckDBDataSource
from timing import Findings, main, read_rules


def prepare(path: Path, files: dict[str, str]) -> Callable[[], Findings]:
    logging.disable(logging.WARNING)
    table, rules = read_rules(path)
    written = path.with_suffix(".soda.yml")
    written.write_text(yaml.safe_dump(contract("bench/main", table, rules)))

    # As on our side, the database starts once and caches no file.
    database = duckdb.connect(config={"enable_external_file_cache": False})

    def run() -> Findings:
        with database.cursor() as connection:
            for name, pattern in files.items():
                connection.read_parquet(pattern).create_view(name)
            source = DuckDBDataSource.from_existing_cursor(connection, "bench")
            return findings(verify_contract_locally(data_sources=[source], contract_file_path=str(written)), rules)

    return run


main(prepare)
