"""Read-only views of the catalogue and the store."""
