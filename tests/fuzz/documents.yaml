# Valid documents, which the tests then damage. Rules of each kind come from ../cases.
table:
  - table: shop.orders
    dialect: trino
    tier: 1
    owner: shop
    domain: sales
    consumers: [board, {name: model, kind: model, owner: science}]
    runbook: orders.md
    description: Orders.
    partition_by: {column: day, grain: day, settle: 2h, start: 2026-01-01}
    write: {merge: [id]}
    mode: observe
    timezone: Europe/Berlin
    country: DE-BY
    unmasked: [day]
    pii: email
    max_quarantine: 5%
    query: WITH a AS (SELECT * FROM raw.orders WHERE day = {date}) SELECT id, day FROM a
    depends_on: [raw.fx, {table: raw.orders, window: 7d}]
    column_lineage: {id: raw.orders.id, who: {from: [raw.people.email], kind: transformation, masking: true}}
    defaults: {schema: block, volume: off}
  - table: shop.orders
    checks:
      - range: {column: n, min: 0, max: 9, strict_max: true}
        id: small
        severity: quarantine
        where: n <> 3
        mostly: 99%
        nulls: fail
        added: 2026-05-04
        stage: land
        scope: batch
        dimension: validity
        examples: {pass: [{n: 1}], fail: [[{n: -1}]], tables: {other: [{n: 1}]}, now: 2026-05-04T06:30}
      - metric_anomaly: {metric: AVG(n), sensitivity: high, lookback: 60d, direction: up, min_change: 20%}
      - distribution: {column: n, threshold: 0.2}
      - accepted_values: {column: region, set: regions}
  - {table: shop.fees, contract: "missing.yaml#fees", write: append}
short:
  - dataset: fees
    version: 1.4.0
    owner: fees
    consumers: [board]
    schema:
      - {name: id, type: varchar(9), required: true, unique: true, primary_key: true, pattern: "[a-z]+", pii: true}
      - {name: amount, type: "decimal(18,2)", min: 0, max: 9}
      - {name: code, type: string, allowed: [NOK, null], min_length: 3, max_length: 3, format: uuid}
      - {name: seen, type: timestamp, timezone: UTC}
    service_levels: {freshness_minutes: 45, freshness_column: seen, expected_daily_rows: {min: 1, max: 9, column: seen}}
    change_policy: {additive: minor version, breaking: major version}
odcs:
  - apiVersion: v3.1.0
    kind: DataContract
    version: 1.0.0
    servers: [{type: postgres}]
    team: {members: [{username: shop, role: owner}]}
    slaDefaultElement: orders.seen
    slaProperties: [{property: latency, value: 4, unit: d}, {property: retention, value: P3D, element: orders}]
    schema:
      - name: orders
        physicalName: shop.orders
        properties: [{name: seen, logicalType: timestamp, logicalTypeOptions: {timezone: true, defaultTimezone: UTC}}]
        relationships: [{from: orders.seen, to: schema/orders/properties/seen}]
  - apiVersion: v3.0.2
    version: 1.0.0
    schema:
      - name: orders
        properties:
          - {name: id, logicalType: string, physicalType: varchar(9), primaryKey: true, unique: true, relationships: [{to: a.id}]}
          - {name: code, logicalType: string, logicalTypeOptions: {minLength: 1, maxLength: 3, pattern: ^a, format: email}}
          - {name: n, logicalType: number, logicalTypeOptions: {minimum: 0, exclusiveMaximum: 9, multipleOf: 0.5}}
          - {name: tags, logicalType: array, items: {logicalType: string}, logicalTypeOptions: {minItems: 1, uniqueItems: true}}
          - {name: home, logicalType: object, properties: [{name: zip, required: true}]}
  - apiVersion: v3.1.0
    version: 1.0.0
    schema:
      - name: orders
        quality:
          - {metric: rowCount, mustNotBeBetween: [1, 5], severity: warning, dimension: coverage}
          - {metric: duplicateValues, arguments: {properties: [id]}, mustBeLessThan: 1, unit: percent}
          - {type: custom, engine: other, implementation: {a: b}}
        properties:
          - name: id
            quality:
              - {id: q, type: sql, query: "SELECT COUNT({property}) FROM {object}", mustBeGreaterThan: 0}
              - {metric: invalidValues, arguments: {validValues: [a]}, mustBe: 0}
              - {metric: missingValues, arguments: {missingValues: [null, ""]}, mustBeBetween: [0, 2]}
settings:
  - sources:
      lake: {catalog: {type: rest, uri: "${URI}"}, include: ["shop.*"], exclude: tmp, engine: trino, trino: {url: x, catalog: c}}
      file: {type: duckdb, path: a.duckdb, lock_wait: 5s}
      logs: {type: delta, path: ./delta}
    store: store.db
    rules: [rules]
    tables: [{match: "shop.*", tier: 1, write: append, partition_by: day, defaults: {volume: off}, depends_on: raw.a}]
    tiers: {2: {written: block, schema: off}}
    sets: {regions: [north, 1]}
  - alerts: {wait: 2m, digest_at: "08:00", heartbeat: "${BEAT}"}
    results: {export: true, source: lake, namespace: dq, keep: 90d}
    dashboard_url: /dq
    pipeline_version: v1
    openlineage: {transport: {type: console}}
    openmetadata: {url: x, token: t, service: dq}
    policy: {url: x, path: dq/publish, timeout: 5s, tables: ["shop.*"]}
teams:
  - teams:
      shop: {alert: ["${URL}", "json://host/a"], page: {pagerduty: "${KEY}"}, digest: {python: "own:tell"}}
      quiet:
    fallback: quiet
gx:
  - expectation_suite_name: shop.orders
    meta: {notes: {content: [Orders.]}}
    expectations:
      - expectation_type: expect_column_values_to_be_between
        kwargs: {column: n, min_value: 0, mostly: 0.9, condition_parser: "pandas", row_condition: "`a b` != 'x' & n.isin([1, -2.5])"}
        meta: {notes: Why.}
      - type: expect_column_values_to_not_be_null
        severity: "warning"
        kwargs:
          column: n
          row_condition:
            type: and
            conditions:
              - {type: nullity, column: {name: a}, is_null: false}
              - {type: comparison, column: {name: b}, operator: IN, parameter: [1, "x"]}
gx_kwargs: {
  column: a, column_A: a, column_B: b, column_list: [a, b], column_set: [a, b], column_index: 0, value: 3, min_value: 1,
  max_value: 5, strict_min: true, value_set: [1, "x"], value_pairs_set: [[1, 2]], sum_total: 3, or_equal: true,
  regex: a+, regex_list: [a, b], like_pattern: a%, like_pattern_list: [a%], match_on: all, type_: int64, type_list: [str],
  strftime_format: "%Y-%m-%d", threshold: 0.5, double_sided: true, other_table_name: other, exact_match: true,
  quantile_ranges: {quantiles: [0.5], value_ranges: [[1, 2]]}, partition_object: {bins: [0, 1, 2], weights: [0.5, 0.5]},
  unexpected_rows_query: "SELECT * FROM {batch}",
}
dbt:
  - models:
      - name: orders
        description: Orders.
        config: {enabled: true, meta: {owner: shop}}
        constraints: [{type: check, expression: n > 0}, {type: primary_key, columns: [id]}]
        columns:
          - name: id
            quote: true
            description: The key.
            constraints: [{type: not_null}]
            data_tests: [not_null, {test_name: unique, config: {error_if: ">5", warn_if: ">0", meta: {owner: [a]}}}]
  - sources:
      - name: raw
        schema: landing
        loaded_at_field: seen
        freshness: {warn_after: {count: 1, period: day}, error_after: {count: "{{ 2 }}", period: day}, filter: n > 0}
        tables: [{name: orders, identifier: o}]
    exposures: [{name: board, type: dashboard, owner: {name: shop}, depends_on: ["source('raw', 'orders')"]}]
    unit_tests: [{name: totals}]
dbt_arguments: {
  column_name: a, column_A: a, column_B: b, column_list: [a, b], combination_of_columns: [a, b], compare_columns: [a],
  values: [1, "x"], value_set: [1, 2], value: 3, min_value: 1, max_value: 5, at_least: 0.5, expression: "+ 1 > 0",
  to: ref('other'), compare_model: ref('other'), field: a, interval: 2, datepart: day, date_col: day, regex: a+,
  regex_list: [a], like_pattern: a%, like_pattern_list: [a%], column_type: date, column_type_list: [date],
  group_by_columns: [g], or_equal: true, to_condition: b > 0, compare_row_condition: b > 0,
}
