"""What a source says about one of its tables."""

from typing import Any

from pydantic import Field

from dq_assets.model.values import Strict, TableName


class Discovered(Strict):
    name: TableName
    # Keys of a table file. `stated` come from `dq.*` properties; `hinted` from other properties and the layout.
    stated: dict[str, Any] = Field({})
    hinted: dict[str, Any] = Field({})
