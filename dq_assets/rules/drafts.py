"""What one file says about a table, before files are merged and tiers applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dq_assets.model.errors import Place
from dq_assets.model.kind import Check
from dq_assets.model.names import TableName
from dq_assets.model.origins import OWN, RuleOrigin
from dq_assets.model.records.discovered import AssetFacts, Discovered
from dq_assets.rules.files.options import RuleOptions, TableOptions


@dataclass(frozen=True)
class RuleDraft:
    check: Check
    options: RuleOptions
    place: Place
    # Where the id is written, if it is.
    id_place: Place
    service_level: bool = False
    origin: RuleOrigin = OWN

    @property
    def by(self) -> tuple[str, ...]:
        """The columns whose groups are judged one by one, each named once."""
        return tuple({name.lower(): name for name in self.options.by or self.check.own_groups()}.values())


@dataclass(frozen=True)
class TableDraft:
    name: str
    place: Place
    options: TableOptions = field(default_factory=TableOptions)
    rules: tuple[RuleDraft, ...] = ()
    # The ids of the inherited rules that it drops, each with its place.
    drops: tuple[tuple[str, Place], ...] = ()


@dataclass(frozen=True)
class AssetDraft(TableDraft):
    """What a user's own Dagster asset says about its table. Unlike other drafts, it gives way to a file."""

    asset: AssetFacts = field(kw_only=True)


def tables_by_asset_key(
    declared: Iterable[TableDraft], discovered: Mapping[str, Discovered]
) -> dict[TableName, TableName]:
    """Return the table that each asset key stands for. A key that is also a table's name is left out."""
    assets = {TableName(name): found.asset for name, found in discovered.items() if found.asset}
    assets |= {TableName(draft.name): draft.asset for draft in declared if isinstance(draft, AssetDraft)}
    tables = {TableName(asset.key): name for name, asset in assets.items()}
    return {key: name for key, name in tables.items() if key not in assets and key not in discovered}
