"""The keys by which a pattern narrows its tables: `select` and `exclude`."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BeforeValidator, Field

from dq_assets.model.values import OneOrMany, Strict, Text
from dq_assets.rules.files.options import TableOptions, Tier

Words = Annotated[tuple[Text, ...], OneOrMany, Field(min_length=1)]


def is_pattern(name: str) -> bool:
    return "*" in name


def any_match(names: Iterable[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


@dataclass(frozen=True)
class Traits:
    """What a table can be selected by, beside its name."""

    tier: int
    domain: str
    tags: tuple[str, ...]


class Selector(Strict):
    tier: Annotated[tuple[Tier, ...], OneOrMany, Field(min_length=1)] = ()
    domain: Words = ()
    tag: Words = ()

    @property
    def reads_traits(self) -> bool:
        return bool(self.tier or self.domain or self.tag)

    def answers(self, traits: Traits) -> Iterator[bool]:
        """Yield, for each key that is given, whether the table has one of its values."""
        if self.tier:
            yield traits.tier in self.tier
        if self.domain:
            yield any_match([traits.domain], self.domain)
        if self.tag:
            yield any_match(traits.tags, self.tag)

    def __str__(self) -> str:
        given = {"tier": self.tier, "domain": self.domain, "tag": self.tag}
        return ", ".join(f"{key} {' or '.join(sorted(map(str, one)))}" for key, one in given.items() if one).lower()


class Exclusion(Selector):
    table: Words = ()


class Narrowing(Strict):
    select: Selector = Field(
        Selector(), description="In a [pattern](reuse.md#patterns): only tables with this `tier`, `domain` and `tag`."
    )
    exclude: Annotated[
        Exclusion,
        BeforeValidator(
            lambda given: {"table": given} if isinstance(given, str | list) else given, Exclusion | list[Text] | Text
        ),
    ] = Field(Exclusion(), description="In a pattern: tables to leave out, or `{table, tier, domain, tag}`.")

    @property
    def reads_traits(self) -> bool:
        return self.select.reads_traits or self.exclude.reads_traits

    def to_json(self) -> str:
        return self.model_dump_json(include={"select", "exclude"}, exclude_defaults=True)

    @staticmethod
    def from_json(text: str) -> "Narrowing":
        # Numbers stay text, as they do in a rule file.
        return Narrowing.model_validate(json.loads(text or "{}", parse_int=str))

    def why_circular(self, options: TableOptions) -> str | None:
        """Return why a pattern that selects like this cannot set these options, or None if it can."""
        keys = [key for key in ("tier", "domain", "tags") if getattr(options, key) is not None]
        if keys and self.reads_traits:
            return f"a pattern that selects by tier, domain or tag cannot set {keys[0]}; move it under select"
        return None
