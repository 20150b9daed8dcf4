table: finance.cleaned_payments
runbook: runbooks/revenue.md
description: Captured payments, in euros and without personal data.
partition_by: {column: day, start: 2025-01-01}
unmasked: [day, currency]
query: |
  SELECT p.payment_id, p.day, p.currency, p.amount,
         CAST(p.amount * r.eur_per_unit AS DECIMAL(12, 2)) AS amount_eur
  FROM finance.payments AS p
  LEFT JOIN finance.fx_rates AS r ON r.currency = p.currency
  WHERE p.day = {date} AND p.status = 'captured'
checks:
  - id: converted
    not_null: amount_eur
    reason: A currency with no rate would be missing from revenue.
