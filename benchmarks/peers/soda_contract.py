"""Our rules as a Soda contract, and Soda's results as findings."""

from collections import defaultdict
from typing import Any

from timing import Findings, Rules


def contract(prefix: str, table: str, rules: Rules, regex: str = "^(?:{})$") -> dict[str, Any]:
    by_column, of_table = defaultdict(list), []
    for position, (kind, given) in enumerate(rules):
        column, name, options = _check(prefix, kind, given, regex)
        (by_column[column] if column else of_table).append({name: {"qualifier": f"q{position}", **options}})
    columns = [{"name": name, "checks": checks} for name, checks in by_column.items()]
    return {"dataset": f"{prefix}/{table}", "columns": columns} | ({"checks": of_table} if of_table else {})


def _check(prefix: str, kind: str, given: Any, regex: str) -> tuple[str | None, str, dict[str, Any]]:
    match kind:
        case "not_null":
            return given, "missing", {}
        case "range":
            return given["column"], "invalid", {"valid_min": given["min"], "valid_max": given["max"]}
        case "accepted_values":
            return given["column"], "invalid", {"valid_values": given["values"]}
        case "matches":
            return given["column"], "invalid", {"valid_format": {"name": "form", "regex": regex.format(given["regex"])}}
        case "length":
            return given["column"], "invalid", {"valid_max_length": given["max"]}
        case "references":
            parent = {"dataset": f"{prefix}/{given['table']}", "column": given["to"]}
            return given["column"], "invalid", {"valid_reference_data": parent}
        case "expression":
            return None, "failed_rows", {"expression": f"NOT ({given})"}
        case "unique":
            return (given, "duplicate", {}) if isinstance(given, str) else (None, "duplicate", {"columns": given})
        case "row_count":
            return None, "row_count", {}
    function, column = given["metric"].rstrip(")").split("(")
    return (
        column,
        "aggregate",
        {"function": function.lower(), "threshold": {"must_be_greater_than_or_equal": given["min"]}},
    )


def findings(session: Any, rules: Rules) -> Findings:
    if session.has_errors:
        raise SystemExit(session.get_errors_str())
    found: Findings = {}
    for result in session.contract_verification_results[0].check_results:
        position = int(result.check.qualifier[1:])
        # Soda counts the surplus rows of a repeated key, and we count all of them.
        counted = rules[position][0] not in ("unique", "row_count", "aggregate")
        found[position] = int(result.threshold_value) if counted else result.is_failed
    return found
