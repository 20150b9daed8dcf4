table: finance.daily_revenue
consumers: [revenue-dashboard]
runbook: runbooks/revenue.md
description: Revenue for each day and currency.
partition_by: {column: day, start: 2025-01-01}
depends_on: [finance.settlements]
unmasked: [day, currency]
query: |
  SELECT day, currency, COUNT(*) AS payments, SUM(amount) AS amount, SUM(amount_eur) AS revenue_eur
  FROM finance.cleaned_payments
  WHERE day = {date}
  GROUP BY day, currency
checks:
  - id: agrees_with_bank
    reconcile:
      metric: SUM(amount)
      against: SELECT currency, amount FROM finance.settlements WHERE day = {date}
      by: currency
      tolerance_pct: 0.5
    reason: Every row can be valid while rows are missing. Only an independent total shows that.
    examples:
      now: 2026-05-04T12:00
      tables:
        finance.settlements: [{day: 2026-05-04, currency: EUR, amount: 1000.00}]
      pass: [{currency: EUR, amount: 996.00}]
      fail: [{currency: EUR, amount: 990.00}]
