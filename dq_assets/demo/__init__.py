"""The demo project, run through real Dagster runs."""
