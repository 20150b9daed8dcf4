"""A report, as a person reads it."""

from collections import Counter

from dq_assets.cli.output import print_table, say
from dq_assets.model.result import Report, Status

_SUMMARY = {
    Status.PASS: "passed",
    Status.FAIL: "failed",
    Status.ERROR: "could not be checked",
    Status.SKIPPED: "skipped",
}


def print_report(report: Report) -> None:
    if report.results:
        print_table([{"status": r.status, "severity": r.severity, "rule": r.id, "finding": r.message} for r in report])
    for result in (result for result in report if result.status is Status.FAIL):
        say(f"\n{result.id}: {result.message}")
        for row in result.sample:
            say("  " + ", ".join(f"{name}={'NULL' if value is None else value}" for name, value in row.items()))
        if result.query:
            say(f"  query: {result.query}")
    counts = Counter(result.status for result in report)
    say("\n" + ", ".join(f"{counts[status]} {word}" for status, word in _SUMMARY.items() if counts[status]))
