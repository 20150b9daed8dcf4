"""pointblank on Polars. The reference and the aggregates are left out, which is in its favour."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pointblank as pb
import polars as pl
from timing import Findings, main, read_rules


def _step(plan: Any, kind: str, given: Any) -> Any:
    match kind:
        case "not_null":
            return plan.col_vals_not_null(given)
        case "range":
            return plan.col_vals_between(given["column"], given["min"], given["max"], na_pass=True)
        case "accepted_values":
            return plan.col_vals_in_set(given["column"], given["values"])
        case "matches":
            return plan.col_vals_regex(given["column"], f"^(?:{given['regex']})$", na_pass=True)
        case "length":
            return plan.col_vals_expr(pl.col(given["column"]).str.len_chars() <= given["max"])
        case "expression":
            return plan.col_vals_expr(pl.sql_expr(given))
        case "unique":
            return plan.rows_distinct(given)
    return None


def prepare(path: Path, files: dict[str, str]) -> Callable[[], Findings]:
    table, rules = read_rules(path)

    def run() -> Findings:
        plan = pb.Validate(pl.read_parquet(files[table]))
        kept = [position for position, rule in enumerate(rules) if _step(plan, *rule) is not None]
        return dict(zip(kept, plan.interrogate().n_failed().values(), strict=True))

    return run


main(prepare)
