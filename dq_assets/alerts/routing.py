"""Who is told, and through which channels. It is never nobody."""

from dataclasses import dataclass

from dq_assets.catalogue.catalogue import Catalogue
from dq_assets.catalogue.teams import Teams
from dq_assets.model.incident import ChannelList, Failure, Level, Route
from dq_assets.model.table import Consumer

UNOWNED = "unowned"
# A page that has no pager must still arrive. A digest never takes a louder channel.
_LISTS: dict[Level, tuple[ChannelList, ...]] = {
    Level.PAGE: ("page", "alert", "digest"),
    Level.ALERT: ("alert", "digest"),
    Level.DIGEST: ("digest",),
}


@dataclass(frozen=True)
class Router:
    catalogue: Catalogue
    teams: Teams

    def owner_of(self, failure: Failure) -> str:
        """The rule's owner, else the table's, else the nearest one upstream, else the fallback team."""
        tables = map(self.catalogue.find, [failure.table, *self.catalogue.lineage.ancestors(failure.table)])
        inherited = (table.owner for table in tables if table and table.owner)
        return failure.owner or next(inherited, None) or self.teams.fallback or UNOWNED

    def routes(self, owner: str, level: Level) -> tuple[Route, ...]:
        """The owner's channels, else the fallback team's, else the log."""
        found = self._own_routes(owner, level) or self._own_routes(self.teams.fallback or "", level)
        return found or (Route(team=owner, channels=_LISTS[level][0]),)

    def _own_routes(self, name: str, level: Level) -> tuple[Route, ...]:
        team = self.teams.find(name) or self.teams.find(name.removeprefix("team:"))
        for listed in _LISTS[level] if team else ():
            if team and (channels := getattr(team.channels, listed)):
                return tuple(
                    Route(team=team.name, channels=listed, reference=one.reference, is_pager=one.pagerduty is not None)
                    for one in channels
                )
        return ()

    def consumers_of(self, failure: Failure) -> tuple[Consumer, ...]:
        table = self.catalogue.find(failure.table)
        rules = [rule for rule in table.rules if rule.id == failure.rule_id] if table else []
        return (*(table.consumers if table else ()), *(consumer for rule in rules for consumer in rule.consumers))

    def consumer_routes(self, consumer: Consumer) -> tuple[Route, ...]:
        """Those of its owner, or of a team of its own name. A consumer is never paged."""
        found = self._own_routes(consumer.owner or consumer.name, Level.ALERT)
        return tuple(route for route in found if not route.is_pager)
