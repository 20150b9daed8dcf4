"""The demo: a project with two domains, and a story told through real Dagster runs."""
