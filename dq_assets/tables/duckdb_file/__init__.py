"""Tables and views in a DuckDB database file."""
