table: "aviation.*"
owner: team-flight-data
---
template: join_key
parameters: {column: column, key: text, thing: text}
checks:
  - primary_key: ${column}
    severity: block
    reason: A repeated ${key} would double ${thing}'s flights in every join.
