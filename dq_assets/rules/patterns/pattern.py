"""A pattern as it was read, from a rule file or from `tables:` in `dq.yaml`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dq_assets.model.errors import Place
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.patterns.selection import Narrowing, Traits, any_match


@dataclass(frozen=True, kw_only=True)
class PatternDraft(TableDraft):
    """Options and rules for many tables. Its `name` is how messages show it."""

    match: tuple[str, ...]
    narrowing: Narrowing = field(default_factory=Narrowing)
    # False for an entry of dq.yaml that has no checks. It only sets defaults, so it may match nothing, or go.
    describes: bool = True

    @classmethod
    def of(cls, match: Sequence[str], place: Place, **rest: Any) -> "PatternDraft":
        return cls(", ".join(match), place, match=tuple(match), **rest)

    @cached_property
    def select(self) -> str:
        return str(self.narrowing.select)

    @cached_property
    def narrowing_json(self) -> str:
        return self.narrowing.to_json()

    @cached_property
    def label(self) -> str:
        return f"{self.name} ({self.select})" if self.select else self.name

    def names(self, spellings: Sequence[str]) -> bool:
        """Return whether a table of this name is among the pattern's, before `select` and any excluded traits."""
        return any_match(spellings, self.match) and not any_match(spellings, self.narrowing.exclude.table)

    def takes(self, traits: Traits) -> bool:
        return all(self.narrowing.select.answers(traits)) and not any(self.narrowing.exclude.answers(traits))
