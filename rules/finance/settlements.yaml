table: finance.settlements
owner: team-treasury
description: What the bank received each day, by currency. It does not come from the payments export.
partition_by: {column: day, start: 2025-01-01}
unmasked: [day, currency]
checks:
  - primary_key: [day, currency]
    reason: Revenue is reconciled with one total for each day and currency.

  - id: statement_arrives
    freshness: {max_delay: 3d, column: day}
    severity: low
    reason: The bank may skip a weekend. Revenue cannot be reconciled without its statement.
