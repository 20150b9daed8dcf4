"""Finds templates by name, and notes which ones a file asked for, so that it is read again when they change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dq_assets.model.errors import Problem
from dq_assets.rules.templates.template import Template
from dq_assets.rules.variables.environments import Variables

# By name in lower case. More than one of a name is a mistake.
Library = Mapping[str, list[Template]]


def library_of(templates: Iterable[Template]) -> Library:
    library = defaultdict(list)
    for template in templates:
        library[template.name.lower()].append(template)
    return dict(library)


def problems_of(namesakes: list[Template]) -> list[Problem]:
    """Return what keeps the templates of one name from being used."""
    first, *others = namesakes
    repeated = f'the template "{first.name}" is repeated (first at {first.place}); rename one'
    return [
        *(problem for one in namesakes for problem in one.problems),
        *(Problem(one.place, repeated) for one in others),
    ]


@dataclass
class Lookup:
    """One file's view of the library."""

    library: Library
    variables: Variables
    asked: dict[str, list[Template]] = field(default_factory=dict)
    # How many rules templates have given the file so far.
    rules_given: int = 0

    def find(self, name: str) -> list[Template]:
        return self.asked.setdefault(name.lower(), self.library.get(name.lower(), []))

    def is_outdated(self, library: Library) -> bool:
        return any(library.get(name, []) != found for name, found in self.asked.items())
