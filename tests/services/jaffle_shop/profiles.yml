jaffle_shop:
  target: local
  outputs:
    local: {type: duckdb, path: jaffle.duckdb}
