"""Great Expectations on pandas. It has no check across tables, so the reference is left out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import great_expectations as gx
import great_expectations.expectations as expect
import pyarrow as pa
import pyarrow.parquet as pq
from timing import Findings, main, read_rules

AGGREGATES = {
    "AVG": expect.ExpectColumnMeanToBeBetween,
    "SUM": expect.ExpectColumnSumToBeBetween,
    "MAX": expect.ExpectColumnMaxToBeBetween,
}


def _expectation(kind: str, given: Any) -> Any:
    match kind:
        case "not_null":
            return expect.ExpectColumnValuesToNotBeNull(column=given)
        case "range":
            bounds = {"min_value": given["min"], "max_value": given["max"]}
            return expect.ExpectColumnValuesToBeBetween(column=given["column"], **bounds)
        case "accepted_values":
            return expect.ExpectColumnValuesToBeInSet(column=given["column"], value_set=given["values"])
        case "matches":
            return expect.ExpectColumnValuesToMatchRegex(column=given["column"], regex=f"^(?:{given['regex']})$")
        case "length":
            return expect.ExpectColumnValueLengthsToBeBetween(column=given["column"], max_value=given["max"])
        case "expression":
            lesser, greater = given.split(" <= ")
            return expect.ExpectColumnPairValuesAToBeGreaterThanB(column_A=greater, column_B=lesser, or_equal=True)
        case "unique":
            return expect.ExpectCompoundColumnsToBeUnique(column_list=given)
        case "row_count":
            return expect.ExpectTableRowCountToBeBetween(min_value=given["min"])
        case "aggregate":
            function, column = given["metric"].rstrip(")").split("(")
            return AGGREGATES[function](column=column, min_value=given["min"])
    return None


def _frame(path: str) -> Any:
    """With decimals as floats and dates as datetime64: as Python objects they would be unfairly slow."""
    rows = pq.read_table(path)
    types = [(f.name, pa.float64() if pa.types.is_decimal(f.type) else f.type) for f in rows.schema]
    frame = rows.cast(pa.schema(types)).to_pandas(date_as_object=False)
    return frame.round({f.name: f.type.scale for f in rows.schema if pa.types.is_decimal(f.type)})


def prepare(path: Path, files: dict[str, str]) -> Callable[[], Findings]:
    table, rules = read_rules(path)

    def run() -> Findings:
        asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("bench").add_dataframe_asset(table)
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": _frame(files[table])})
        suite = gx.ExpectationSuite("bench")
        for position, rule in enumerate(rules):
            if expectation := _expectation(*rule):
                expectation.meta = {"position": position}
                suite.add_expectation(expectation)
        return {
            one.expectation_config.meta["position"]: one.result.get("unexpected_count", not one.success)
            for one in batch.validate(suite).results
        }

    return run


main(prepare)
