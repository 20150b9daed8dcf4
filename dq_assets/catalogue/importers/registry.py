"""The tools whose files can be imported."""

from dq_assets.catalogue.importers import dbt, gx
from dq_assets.catalogue.importers.base import Importer

IMPORTERS: dict[str, Importer] = {"gx": gx, "dbt": dbt}
