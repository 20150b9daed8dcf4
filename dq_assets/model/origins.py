"""Where a table's rules come from, when that is not its own file alone."""

from dataclasses import dataclass

from dq_assets.model.errors import Place


@dataclass(frozen=True)
class RuleOrigin:
    # The pattern that gave the rule to its table.
    pattern: str | None = None
    # The template that it came through, and its place there. The rule's own place is that of the `use`.
    template: str | None = None
    defined_at: Place | None = None
    # The inherited rule whose id it has taken.
    replaces: Place | None = None

    def __str__(self) -> str:
        parts = (
            self.pattern and f"pattern {self.pattern}",
            self.template and f"template {self.template} at {self.defined_at}",
            self.replaces and f"replaces {self.replaces}",
        )
        return "; ".join(str(part) for part in parts if part)


OWN = RuleOrigin()


@dataclass(frozen=True)
class AppliedPattern:
    """A pattern that covers a table."""

    place: Place
    match: tuple[str, ...]
    # Its `select`, as text.
    select: str
    # The ids of the rules that it gives the table, in lower case.
    rules: tuple[str, ...]
    # Its `select` and `exclude`, as JSON.
    narrowing: str = ""
