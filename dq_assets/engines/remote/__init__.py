"""Reads parts of files in an object store, each part once, and lets DuckDB read Parquet files that way."""
