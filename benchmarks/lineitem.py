"""Times the 30 checks of lineitem.yaml against the same checks fused into DuckDB SQL by hand.

tpchgen-cli parquet -s 1 --tables lineitem,orders --output-dir FOLDER
python benchmarks/lineitem.py FOLDER
"""

import sys
from pathlib import Path
from statistics import median
from timeit import repeat

import duckdb

import dq_assets

REQUIRED = (
    "orderkey partkey suppkey linenumber quantity extendedprice discount tax returnflag shipdate shipmode comment"
)
BROKEN_WHEN = [
    *(f"l_{column} IS NULL" for column in REQUIRED.split()),
    "l_quantity NOT BETWEEN 1 AND 50",
    "l_discount NOT BETWEEN 0 AND 0.09",
    "l_tax NOT BETWEEN 0 AND 0.08",
    "l_extendedprice NOT BETWEEN 0 AND 200000",
    "l_linenumber NOT BETWEEN 1 AND 7",
    "l_returnflag NOT IN ('A', 'N', 'R')",
    "l_linestatus NOT IN ('F', 'O')",
    "l_shipmode NOT IN ('AIR', 'FOB', 'MAIL', 'RAIL', 'SHIP', 'TRUCK')",
    "NOT regexp_full_match(l_shipinstruct, '[A-Z ]+')",
    "length(l_comment) > 44",
    "l_shipdate > l_receiptdate",
    "l_commitdate > l_receiptdate",
]
FUSED = f"""
    SELECT {", ".join(f"count_if({broken})" for broken in BROKEN_WHEN)},
        count(*) - count(DISTINCT (l_orderkey, l_linenumber)),
        (SELECT count(*) FROM lineitem ANTI JOIN orders ON l_orderkey = o_orderkey),
        count(*), avg(l_quantity), sum(l_extendedprice), max(l_tax)
    FROM lineitem
"""


def ours(files: dict[str, str]) -> list[int]:
    report = dq_assets.check(Path(__file__).with_suffix(".yaml"), files)
    return [result.failing_rows for result in report if result.failing_rows is not None]


def by_hand(files: dict[str, str]) -> list[int]:
    with duckdb.connect() as connection:
        for name, path in files.items():
            connection.read_parquet(path).create_view(name)
        return list(connection.sql(FUSED).fetchall()[0][:-4])


def main(folder: Path) -> None:
    files = {name: str(folder / f"{name}.parquet") for name in ("lineitem", "orders")}
    if ours(files) != by_hand(files):
        raise SystemExit(f"the findings differ: {ours(files)} and {by_hand(files)}")
    for runner in (ours, by_hand):
        seconds = median(repeat(lambda runner=runner: runner(files), number=1, repeat=7))
        print(f"{runner.__name__}: {seconds:.3f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
