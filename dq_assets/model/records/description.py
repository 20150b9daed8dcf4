"""What the store remembers of a table's rule files, for the day when they are broken or gone."""

from typing import Any

from pydantic import Field

from dq_assets.model.values import Strict


class DescribingFile(Strict):
    path: str
    # The ids of the rules that it gave the table, in lower case, and those of them that could stop rows.
    rules: tuple[str, ...] = ()
    blocking: tuple[str, ...] = ()
    # For one pattern in the file, its names and its `select`. They are empty if the file names the table itself.
    match: tuple[str, ...] = ()
    select: str = ""
    # Its `select` and `exclude` as JSON, which tell whether it would have covered a table that came later.
    narrowing: str = ""


class Promise(Strict):
    """A remembered `freshness` rule, which reports need even while the table's files are broken."""

    id: str
    severity: str
    owner: str | None = None
    # As in a rule file.
    check: dict[str, Any]


class Description(Strict):
    """A table as its files last described it with no mistake."""

    name: str
    # Tells apart projects that share a store: the folder from which this one was first used. Empty if unknown.
    project: str = ""
    files: tuple[DescribingFile, ...]
    # Keys of a table file.
    options: dict[str, Any] = Field({})
    promises: tuple[Promise, ...] = ()
    # Closed tables whose place it took in a file, in lower case. If one comes back, this name was its misspelling.
    displaced: tuple[str, ...] = ()

    @property
    def paths(self) -> set[str]:
        return {file.path for file in self.files}

    @property
    def own_paths(self) -> set[str]:
        """The files that name the table itself."""
        return {file.path for file in self.files if not file.match}
