sources:
  warehouse: {type: duckdb, path: jaffle.duckdb}
