"""What every runner shares. A runner is a script in its own environment: RULES.yaml REPEATS TABLE=PATH..."""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import yaml

# For each rule that the tool can express, by position: its failing rows, or else just whether it failed.
Findings = dict[int, int | bool]
Rules = list[tuple[str, Any]]


def read_rules(path: Path) -> tuple[str, Rules]:
    document = yaml.safe_load(path.read_text())
    return document["table"], [next(iter(check.items())) for check in document["checks"]]


def main(prepare: Callable[[Path, dict[str, str]], Callable[[], Findings]]) -> None:
    """`prepare` translates the rules, untimed. What it returns does all the rest, and remembers nothing."""
    rules, repeats, *pairs = sys.argv[1:]
    run = prepare(Path(rules), dict(pair.split("=", 1) for pair in pairs))
    findings, wall, cpu = run(), [], []
    for _ in range(int(repeats)):
        began, used = time.perf_counter(), time.process_time()
        run()
        wall.append(time.perf_counter() - began)
        cpu.append(time.process_time() - used)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    times = {"seconds": median(wall), "cpu": median(cpu)} if wall else {}
    print(json.dumps({**times, "peak_mb": peak, "findings": findings}))
