"""dbt's schema files."""

from dq_assets.catalogue.importers.dbt.schema_file import convert, recognises

__all__ = ["convert", "recognises"]
