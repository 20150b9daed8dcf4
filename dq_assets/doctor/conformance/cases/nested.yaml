- name: a row fails once if any element does
  runs_on: [postgres, trino, spark]
  tables: {t: "SELECT unnest([[1, -1, -2], [3, NULL], [], NULL]::INT[][]) AS fees"}
  rules: |
    table: t
    checks:
      - range: {column: "fees[]", min: 0}
      - range: {column: "fees[]", min: 0, nulls: fail, id: strict}
      - not_null: "fees[]"
      - length: {column: fees, min: 1, max: 2}
  expect: [{failing_rows: 1, checked_rows: 2}, {failing_rows: 2, checked_rows: 4}, {failing_rows: 1}, {failing_rows: 2, checked_rows: 3}]

- name: elements are looked up in another table
  runs_on: [postgres]
  tables: {t: "SELECT unnest([[1, 7, 8], [2, NULL], []]::INT[][]) AS ids", p: "SELECT unnest([1, 2]) AS id"}
  rules: |
    table: t
    checks:
      - references: {column: "ids[]", table: p, to: id}
  expect: [{failing_rows: 1, checked_rows: 2}]

- name: paths into structs and maps show no personal value
  runs_on: [trino, spark]
  tables: {t: "SELECT unnest([[{'fee': -5, 'who': 'Zelda'}], [NULL]]) AS legs, MAP {'home': 'x'} AS tags"}
  shown: ['"legs[].fee": -5']
  never_shown: [Zelda]
  rules: |
    table: t
    unmasked: ["legs[].fee", "legs[].who"]
    pii: ["legs[].who"]
    checks:
      - range: {column: "legs[].fee", min: 0}
      - length: {column: "legs[].who", max: 1}
      - not_null: [tags.work, tags.home]
      - accepted_values: {column: "tags[]", values: [x]}
  expect: [{failing_rows: 1}, {failing_rows: 1}, {failing_rows: 2}, {status: pass}]

- name: a key takes no element of a list
  tables: {t: SELECT 1 AS a}
  rules: |
    table: t
    checks:
      - unique: "legs[].fee"
  refused: [takes no path with]

- name: JSON that does not parse or has another type fails only its row
  runs_on: [trino]
  tables:
    t: |
      SELECT unnest(['{"a": [1, 2.5], "k": 1}', '{"a": [-1], "k": 1}', '{"a": ["3"]}', '{"a": 4}', '{"a": [null]}', '{}',
        '{"a": [1,]}', 'nope', NULL]) AS doc
  rules: |
    table: t
    checks:
      - range: {column: "doc.a[]", min: 0}
      - not_null: doc.a
      - length: {column: doc.a, max: 1}
      - matches: {column: doc, format: json}
      - unique: doc.k
  expect: [{failing_rows: 5, checked_rows: 6}, {failing_rows: 4}, {failing_rows: 3}, {failing_rows: 2}, {failing_rows: 4}]

- name: dates inside JSON are compared as dates
  runs_on: []
  tables: {t: "SELECT unnest(['{\"d\": \"2026-05-04\"}', '{\"d\": \"2020-01-01T00:00Z\"}', '{\"d\": \"soon\"}']) AS doc"}
  rules: |
    table: t
    checks:
      - range: {column: doc.d, min: 2026-01-01}
  expect: [{failing_rows: 2}]

- name: validity windows overlap, leave gaps and end
  tables:
    t: |
      SELECT k, a::DATE AS a, b::DATE AS b FROM (VALUES (1, '2026-01-01', '2026-02-01'), (1, '2026-02-01', NULL),
        (2, '2026-01-01', '2026-01-31'), (2, '2026-02-01', '9999-12-31'), (3, '2026-01-01', '2026-01-09'),
        (4, '2026-01-05', '2026-01-01'), (NULL, '2026-01-01', NULL)) v(k, a, b)
  rules: |
    table: t
    checks:
      - validity_windows: {key: k, start: a, end: b}
      - validity_windows: {key: k, start: a, end: b, allow_gaps: false, id: seamless}
      - validity_windows: {key: k, start: a, end: b, allow_gaps: false, ends: inclusive, allow_ended: true, id: days}
  expect: [{failing_rows: 2, checked_rows: 6}, {failing_rows: 4}, {failing_rows: 3}]
