"""Joins table files to the contracts that they name, and applies those contracts' datasets to the tables."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlglot import exp

from dq_assets.checks.contracts import Outside
from dq_assets.checks.rows.keys import References
from dq_assets.checks.tables.query import Sql
from dq_assets.model import sql
from dq_assets.model.errors import Place, Problem, suggestion
from dq_assets.model.kind import Check
from dq_assets.model.queries.user_sql import UserSql, name_of, references
from dq_assets.rules.contracts.contract import Contract, Dataset
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.settings.project import Settings, settings_path


@dataclass(frozen=True, kw_only=True)
class LinkedDraft(TableDraft):
    """A table file that says `contract: PATH`, or `contract: PATH#DATASET`."""

    path: str
    dataset: str | None
    link_place: Place


@dataclass(frozen=True, kw_only=True)
class ContractDraft(TableDraft):
    contract: Contract
    dataset: Dataset


@dataclass(frozen=True)
class Link:
    table: LinkedDraft
    # The contract's file with symbolic links resolved, if there is one, and what was read from it.
    path: str | None
    offered: Sequence[TableDraft] = ()
    problems: Sequence[Problem] = ()


def contract_path(written: str, table_file: Path, base: Path) -> Path | None:
    """Return the contract's file, or None. It is sought beside the table file, in its project, then in `base`."""
    file = table_file.absolute()
    projects = [folder.parent for folder in file.parents if folder.name == "rules"][:1]
    projects += [folder for folder in file.parents if settings_path(folder)][:1]
    candidates = (folder / written for folder in (file.parent, *projects, base))
    # Unlike Path.is_file, this never raises, so an unreadable folder closes one table only.
    return next((Path(os.path.realpath(path)) for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113


def join(links: Sequence[Link], settings: Settings) -> list[tuple[Link, ContractDraft | None, list[Problem]]]:
    """Return each link with its contract's rules for its table, and the problems that close that table."""
    chosen: list[tuple[Link, ContractDraft | None, list[Problem]]] = []
    tables: dict[str | None, dict[str, str]] = defaultdict(dict)
    for link in links:
        written, found, problems = link.table, None, list(link.problems)
        if link.path is None:
            message = f"contract: there is no file {written.path} beside this file or in the project; check the path"
            problems.append(Problem(written.link_place, message))
        elif not problems:
            try:
                found = linked_dataset(link.table, [one for one in link.offered if isinstance(one, ContractDraft)])
                tables[link.path].setdefault(found.name, settings.canonical(link.table.name))
            except ValueError as error:
                problems.append(Problem(written.link_place, f"contract: {error}"))
        chosen.append((link, found, problems))
    return [
        (link, one and apply(one.contract, one.dataset, settings.canonical(link.table.name), tables[link.path]), wrong)
        for link, one, wrong in chosen
    ]


def with_contracts_last(parts: Sequence[TableDraft]) -> list[TableDraft]:
    """Return the drafts with contracts last, and without the contract's options that the project states itself."""
    own = [part for part in parts if not isinstance(part, ContractDraft | PatternDraft)]
    patterns = [part for part in parts if isinstance(part, PatternDraft)]
    stated = {key for part in own for key in part.options.given()}
    if any(pattern.options.timezone and not pattern.narrowing.reads_traits for pattern in patterns):
        stated.add("timezone")
    contracts = []
    for part in (part for part in parts if isinstance(part, ContractDraft)):
        given = part.options.given()
        yielded = {key: None for key in stated & given.keys() if not isinstance(given[key], tuple)}
        contracts.append(replace(part, options=part.options.model_copy(update=yielded)))
        stated |= given.keys()
    return [*own, *contracts, *patterns]


def apply(contract: Contract, dataset: Dataset, table: str, others: Mapping[str, str]) -> ContractDraft:
    """Return a dataset's terms as rules on the table. `others` gives the tables of the contract's other datasets."""
    names = {
        known.lower(): others.get(one.name, one.name) for one in contract.datasets for known in (one.alias, one.name)
    }
    names |= dict.fromkeys((dataset.name.lower(), dataset.alias.lower()), table)
    rules = []
    for term in dataset.terms:
        reason = term.rule.options.reason or f"The contract for {dataset.name} promises it."
        stated = {"id": f"{table}.contract.{term.key}", "owner": dataset.options.owner, "reason": reason}
        options = term.rule.options.model_copy(update=stated)
        rules.append(replace(term.rule, check=_renamed(term.rule.check, names, table), options=options))
    return ContractDraft(table, dataset.place, dataset.options, tuple(rules), contract=contract, dataset=dataset)


def _renamed(check: Check, names: Mapping[str, str], own: str) -> Check:
    if isinstance(check, Outside):
        return check.model_copy(update={"rule": _renamed(check.rule, names, own)})
    if isinstance(check, References):
        return check.model_copy(update={"table": names.get(check.table.lower(), check.table)})
    if not isinstance(check, Sql):
        return check
    tree = check.query.tree.copy()
    for node in list(references(tree)):
        if table := names.get(name_of(node).lower()):
            if not node.alias:
                node.set("alias", exp.TableAlias(this=sql.identifier(node.name)))
            named = sql.table("{table}" if table == own else table)
            for part in ("this", "db", "catalog"):
                node.set(part, named.args.get(part))
    return check.model_copy(update={"query": UserSql(check.query.text, tree)})


def linked_dataset(draft: LinkedDraft, offered: list[ContractDraft]) -> ContractDraft:
    """Return the dataset that the link names, else the only one, else the table's namesake, or raise ValueError."""
    if not offered:
        raise ValueError(
            f"{draft.path} is not a contract with a schema, so there is nothing to enforce; check the path"
        )
    if len(offered) == 1 and not draft.dataset:
        return offered[0]
    for wanted in [draft.dataset] if draft.dataset else [draft.name, draft.name.rpartition(".")[2]]:
        if found := [one for one in offered if one.dataset.is_called(wanted)]:
            return found[0]
    hint = suggestion(draft.dataset or draft.name, [one.name for one in offered])
    raise ValueError(f"say which dataset of the contract this table is, as {draft.path}#NAME; {hint}")
