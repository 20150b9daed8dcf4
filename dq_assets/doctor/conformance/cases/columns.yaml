- name: a pattern judges each column that matches, and a row fails once
  tables:
    t: >
      SELECT * FROM (VALUES (1, 1, NULL, 'x', 'hidden'), (NULL, NULL, NULL, 'y', 'z'), (3, NULL, 1, 'y', 'z'))
      AS v(a_id, "B_ID", old_id, code, mail)
  rules: |
    table: t
    pii: [mail]
    checks:
      - {not_null: "*_id", except_columns: "old*"}
      - {length: {column: "*", max: 1}, column_type: text}
      - {range: {column: "*_id", min: 1}}
      - {unique: "*", column_type: text}
      - {references: {column: "*_id", table: t, to: old_id}}
  expect:
    - status: fail
      failing_rows: 2
      checked_rows: 3
      details: {columns: [a_id, B_ID], failing rows by column: {a_id: 1, B_ID: 2}}
    - {status: fail, failing_rows: 1, details: {columns: [mail], failing rows by column: {mail: 1}}}
    - {status: pass, checked_rows: 2}
    - {status: fail, failing_rows: 2, details: {columns: [code, mail], failing rows by column: {code: 2, mail: 2}}}
    - {status: fail, failing_rows: 1, details: {columns: [a_id], failing rows by column: {a_id: 1}}}
  shown: ["B_ID not null failed on 2 of 3 rows. It failed in a_id (1 row), B_ID (2 rows)"]
  never_shown: [hidden]
- name: mostly applies to each selected column, in each group
  tables:
    t: SELECT i AS full_n, CASE WHEN i = 0 THEN -1 END AS sparse_n, i // 5 AS g FROM range(10) AS r(i)
  rules: |
    table: t
    checks:
      - {range: {column: "*_n", min: 0}, mostly: 0.8}
      - {range: {column: "full*", min: 1}, mostly: 0.9}
      - {range: {column: "*_n", max: 8}, mostly: 0.9, by: g}
  expect:
    - {status: fail, failing_rows: 1}
    - {status: pass, failing_rows: 1}
    - {status: fail, failing_rows: 1}
- name: a rule with no column to judge is an error unless it has if_present, and a real name wins over a pattern
  tables: {t: 'SELECT 1 AS "p*", NULL::INTEGER AS price'}
  rules: |
    table: t
    checks:
      - not_null: "*_id"
      - {range: {column: tax, min: 0}, if_present: true}
      - {expression: tax < price, if_present: true}
      - {not_null: [tax, price], if_present: true}
      - not_null: "p*"
  expect: [{status: error}, {status: skipped}, {status: skipped}, {status: fail, failing_rows: 1}, {status: pass}]
- name: a column that is missing or of the wrong type leaves the others judged
  tables: {t: "SELECT * FROM (VALUES (1, 'ab', 0.5::DOUBLE), (NULL, 'c', 0.5)) AS v(a, s, x)"}
  rules: |
    table: t
    checks:
      - not_null: [a, gone, s]
      - {length: {column: "*", max: 1}}
  expect:
    - {id: t.not_null.a.gone.s, status: error, failing_rows: 1, details: {a: 1, s: 0}, expected: "a, gone, s not null"}
    - {status: error, failing_rows: 1, details: {columns: [s], failing rows by column: {s: 1}}}
  shown: ['has no column \"gone\"', '\"x\" is']
- name: options that select columns are refused where they could do nothing
  tables: {t: SELECT 1 AS a}
  rules: |
    table: t
    checks:
      - {not_null: a, column_type: text}
      - {primary_key: "*", except_columns: a}
      - {row_count: {min: 1}, if_present: true}
      - {not_null: "*", column_type: txet}
  refused: [write one as the column, which primary_key does not take, names no column, unknown type "txet"]
