"""Each reader as the commands use it: it takes a file's bytes, and returns or raises RuleError."""

from dq_assets.catalogue.contracts.changes import compare
from dq_assets.catalogue.contracts.reading import load_contract
from dq_assets.catalogue.drafting import draft_files
from dq_assets.catalogue.importers.reading import read_paths
from dq_assets.catalogue.importers.registry import IMPORTERS
from dq_assets.catalogue.loader import CatalogueLoader
from dq_assets.catalogue.settings import Settings, load_settings, rule_roots
from dq_assets.catalogue.teams import load_teams

SETTINGS = Settings(sets={"regions": ("north", "south")})


def _saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def _described(catalogue):
    """What definitions and messages go on to ask of a catalogue, with no guard around it."""
    said = [
        (catalogue.lineage.parents(table.name), [rule.check.expected() for rule in table.rules]) for table in catalogue
    ]
    catalogue.require_sound()
    return said


def rules(folder, content):
    return _described(CatalogueLoader([_saved(folder / "t.yaml", content)], folder, SETTINGS).load())


def contract(folder, content):
    rules(folder, content)
    read = load_contract(folder / "t.yaml")
    return compare(read, read)


def settings(folder, content):
    _saved(folder / "rules/t.yaml", b"table: shop.orders\nchecks: [not_null: id]")
    read = load_settings(_saved(folder / "dq.yaml", content).parent)
    return _described(CatalogueLoader(rule_roots(folder, read), folder, read).load())


def teams(folder, content):
    return load_teams([_saved(folder / "teams.yaml", content).parent], folder)


def imported(folder, content):
    return draft_files(read_paths([_saved(folder / "given.json", content)], IMPORTERS, None))


READERS = {
    **dict.fromkeys(("rules", "table", "entries"), rules),
    **dict.fromkeys(("short contract", "odcs"), contract),
    "settings": settings,
    "teams": teams,
    **dict.fromkeys(("gx suite", "gx expectation", "dbt schema", "dbt test"), imported),
}
