name: jaffle_shop
profile: jaffle_shop
flags:
  send_anonymous_usage_stats: false
models:
  jaffle_shop:
    +materialized: table
    stg_customers:
      +materialized: view
