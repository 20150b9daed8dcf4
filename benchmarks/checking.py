"""Times `dq_assets.check` and its peers on the same rules and files, and stops if their findings differ.

python benchmarks/checking.py FOLDER [DATASET...]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from datasets import MAKERS, Dataset, dataset

PEERS = Path(__file__).with_name("peers")
NO_TELEMETRY = {"SODA_CORE_TELEMETRY_ENABLED": "false", "GX_ANALYTICS_ENABLED": "false"}
RIVALS = {"lineitem": ["soda", "pointblank", "gx"], "lineitem-60m": []}


def peer_python(name: str, root: Path) -> Path:
    """Each peer has an environment of its own, made on first use."""
    folder = root / "peers" / name
    if not (folder / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "-r", PEERS / f"{name}.txt"], check=True)
        (folder / ".installed").touch()
    return folder / "bin/python"


def output_of(command: list[Any]) -> str:
    done = subprocess.run(command, env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(f"{command[1]} failed: {done.stderr[-2000:]}")
    return done.stdout


def _command(runner: str, data: Dataset, repeats: int, root: Path) -> list[Any]:
    python = sys.executable if runner == "ours" else peer_python(runner, root)
    return [python, PEERS / f"run_{runner}.py", data.rules, str(repeats), *map("=".join, data.files.items())]


def require_same(ours: dict[str, int | bool], theirs: dict[str, int | bool], peer: str) -> None:
    for position, found in theirs.items():
        if found != (bool(ours[position]) if isinstance(found, bool) else ours[position]):
            raise SystemExit(f"on rule {position}, {peer} found {found} and we found {ours[position]}")


def compare(name: str, root: Path, rivals: list[str]) -> None:
    data, repeats = dataset(name, root), 31 if name == "lineitem-small" else 5
    ours = None
    for runner in ("ours", *rivals):
        run = json.loads(output_of(_command(runner, data, repeats, root)).splitlines()[-1])
        ours = ours or run
        require_same(ours["findings"], run["findings"], runner)
        print(
            f"{name:15} {runner:10} {len(run['findings']):5} checks {run['seconds']:8.3f} s {run['cpu']:8.3f} CPU s "
            f"{run['peak_mb']:6.0f} MB {run['seconds'] / ours['seconds']:5.1f}x",
            flush=True,
        )


def whole_processes(root: Path) -> None:
    data, dq = dataset("lineitem-small", root), Path(sys.executable).with_name("dq")
    commands = {
        "dq --help": [dq, "--help"],
        "dq check": [dq, "check", data.rules, *(f"--data={name}={path}" for name, path in data.files.items())],
        "soda": _command("soda", data, 0, root),
    }
    for name, command in commands.items():
        seconds = []
        for _ in range(8):
            began = time.perf_counter()
            output_of(command)
            seconds.append(time.perf_counter() - began)
        print(f"{'whole process':15} {name:10} {median(seconds[1:]):21.3f} s")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for chosen in sys.argv[2:] or [*MAKERS, "processes"]:
        whole_processes(folder) if chosen == "processes" else compare(chosen, folder, RIVALS.get(chosen, ["soda"]))
