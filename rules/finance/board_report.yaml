table: finance.board_report
consumers: [{name: board-pack, kind: report, owner: team-cfo-office}]
runbook: runbooks/revenue.md
description: Revenue by month, as the board sees it.
unmasked: [month, through]
query: |
  SELECT CAST(DATE_TRUNC('month', day) AS DATE) AS month, MAX(day) AS through, SUM(revenue_eur) AS revenue_eur
  FROM finance.daily_revenue
  GROUP BY 1
checks:
  - id: every_month_has_revenue
    aggregate: {metric: MIN(revenue_eur), min: 1}
    reason: A month with no revenue is a broken load, and the board must not see it.
