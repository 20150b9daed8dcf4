"""The parts of `dq.yaml` that say where results, lineage and questions go."""

from datetime import timedelta

from pydantic import Field

from dq_assets.catalogue.options import Names
from dq_assets.model.values import Duration, Strict, Text

RESULT_TABLES = ("results", "profiles", "load_metrics", "incidents", "status")


class ResultSettings(Strict):
    source: Text | None = Field(None, description="Where the dq tables are kept. By default, the default source.")
    namespace: Text = "dq"
    keep: Duration = Field(timedelta(days=400), description="How long exported records stay in the store.")


class OpenMetadataSettings(Strict):
    url: Text = Field(description="The server, without /api/v1.")
    token: Text | None = Field(None, description="A bot's token.")
    service: Text = Field("dq", description="The database service that the tables are registered under.")
    database: Text | None = Field(None, description="By default, the name of the table's source.")


class PolicySettings(Strict):
    url: Text = Field(description="The OPA server.")
    path: Text = Field("dq/publish", description="The document to ask for, below /v1/data.")
    token: Text | None = None
    timeout: Duration = timedelta(seconds=5)
    tables: Names = Field(("*",), description="Patterns of the tables that it governs.")
