"""Runs the rule cases on an engine, and compares what they give with what they must."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from sqlglot import exp

from dq_assets.doctor.conformance.case import Case, engine_cases
from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.engines.translation import NO_TRANSLATION
from dq_assets.engines.warehouse.engine import WarehouseEngine
from dq_assets.engines.warehouse.scratch import pieces
from dq_assets.engines.warehouse.values import json_rows
from dq_assets.model.errors import DqError, RuleError, suggestion
from dq_assets.model.result import Report
from dq_assets.rules.settings.project import SETTINGS_FILE, load_settings

_REFUSALS = (NO_TRANSLATION, "cannot hold", "cannot be sent to")
# `dq_assets.check`. A front passes it in, so that the cases take the way that a user's rules take.
Check = Callable[[Path, Mapping[str, Any], date | None, datetime | None, EngineChoice | str], Report]


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "skipped"]
    case: str
    message: str = ""


def prove(root: Path, source: str, check: Check, progress: Callable[[str], None]) -> list[Outcome]:
    """Run the cases on the engine of a project's source, and write nothing there.

    Raises DqError if the source is unknown or does not answer, since a case that expects an error would then pass.
    """
    settings = load_settings(root)
    names = {name.lower(): name for name in settings.source_names}
    if source.lower() not in names:
        raise DqError(f'{SETTINGS_FILE} has no source "{source}"; {suggestion(source, names.values())}')
    choice = replace(settings.engine_of(names[source.lower()]), is_named=True, read_only=True)
    cases = engine_cases()
    with open_engine(choice) as engine:
        engine.run(exp.select("1"))
        lacking = [_lacking(engine, case) for case in cases]
    outcomes = []
    for case, capability in zip(cases, lacking, strict=True):
        progress(case.name)
        if capability:
            outcomes.append(Outcome("skipped", case.name, f"needs the capability {capability}"))
            continue
        with TemporaryDirectory(prefix="dq-conformance-") as folder:
            refusals: list[str] = []
            faults = "; ".join(differences(case, Path(folder), check, choice, on_refusal=refusals.append))
        if refusals and not faults:
            outcomes.append(Outcome("skipped", case.name, f"{refusals[0]}; so it is refused"))
            continue
        outcomes.append(Outcome("failed" if faults else "passed", case.name, faults))
    return outcomes


def _lacking(engine: Engine, case: Case) -> str | None:
    """Return the name of a capability that the case needs and the engine does not have."""
    if missing := [name for name in case.needs if not getattr(engine.capabilities, name)]:
        return missing[0]
    if isinstance(engine, WarehouseEngine):
        for table in case.rows().values():
            rows = (row for batch in table.to_batches() for row in json_rows(batch))
            if len(list(pieces(rows, engine.adapter.statement_characters))) > 1:
                return "scratch_tables"
    return None


def differences(
    case: Case,
    folder: Path,
    check: Check,
    engine: EngineChoice | str,
    *,
    as_files: bool = False,
    on_refusal: Callable[[str], None] = lambda message: None,
) -> list[str]:
    """Run a case in a folder of its own, on frames or on Parquet files, and return how it differs from what it must."""
    (folder / SETTINGS_FILE).touch()  # or the settings of the working directory's project would apply
    for name, text in {"rules.yaml": case.rules, **case.files}.items():
        (folder / name).write_text(text, encoding="utf-8")
    data = _written(case, folder) if as_files else case.rows()
    try:
        report = check(folder / "rules.yaml", data, case.partition, case.now, engine)
    except RuleError as error:
        if not case.refused:
            return [f"expected results, found the refusal: {error}"]
        return [f'expected "{part}" in the refusal, found: {error}' for part in case.refused if part not in str(error)]
    except DqError as error:
        return [f"expected results, found the error: {error}"]
    name = engine if isinstance(engine, str) else engine.name
    if case.runs_on is not None and name not in ("duckdb", *case.runs_on):
        refused = [one for one in report if one.status == "error" and any(part in one.message for part in _REFUSALS)]
        if refused and len(report.results) == len(case.expect):
            on_refusal(refused[0].message)
            expect = [{} if one in refused else wanted for one, wanted in zip(report, case.expect, strict=True)]
            case = case.model_copy(update={"expect": expect, "shown": ()})
    return ["expected a refusal, found results"] if case.refused else list(_compared(case, report))


def _written(case: Case, folder: Path) -> dict[str, str]:
    paths = {name: str(folder / f"{name}.parquet") for name in case.tables}
    for name, path in paths.items():
        case.query(name).write_parquet(path)
    return paths


def _compared(case: Case, report: Report) -> Iterator[str]:
    text = json.dumps(report.to_dict(), allow_nan=False, ensure_ascii=False)
    results = json.loads(text)["results"]
    if not len({result["id"] for result in results}) == len(results) == len(case.expect):
        yield f"expected {len(case.expect)} results with distinct ids, found {[result['id'] for result in results]}"
        return
    for result, wanted in zip(results, case.expect, strict=True):
        if (found := {key: result[key] for key in wanted}) != wanted:
            yield f"{result['id']}: expected {json.dumps(wanted)}, found {json.dumps(found)} ({result['message']})"
    yield from (f'expected "{value}" to be masked, found it shown' for value in case.never_shown if value in text)
    yield from (f'expected "{value}" to be shown, found it nowhere' for value in case.shown if value not in text)
