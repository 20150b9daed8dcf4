"""The Dagster front."""
