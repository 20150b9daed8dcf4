"""What a user's own Dagster asset says about its table."""

from dataclasses import dataclass, field

from dq_assets.catalogue.drafts import TableDraft
from dq_assets.model.discovered import AssetFacts


@dataclass(frozen=True)
class AssetDraft(TableDraft):
    """Unlike another draft, it gives way where a file disagrees."""

    asset: AssetFacts = field(kw_only=True)
