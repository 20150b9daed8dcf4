from collections.abc import Callable
from pathlib import Path

from timing import Findings, main

import dq_assets


def prepare(rules: Path, files: dict[str, str]) -> Callable[[], Findings]:
    def run() -> Findings:
        report = dq_assets.check(rules, files)
        if errors := [result.message for result in report if result.status == "error"]:
            raise SystemExit(errors[0])
        return dict(enumerate(one.bad if one.failing_rows is None else one.failing_rows for one in report))

    return run


main(prepare)
