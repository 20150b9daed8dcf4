# Every `dq serve` of a project reads the same store, so replicas are merged with max, never summed.
groups:
  # dq cannot report these by itself.
  - name: dq-platform
    rules:
      - alert: DqMetricsDown
        expr: absent(up{job="dq"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: dq serve is down, or cannot read its store. Without the store nothing is published.
      - alert: DqNobodyWatching
        expr: max(dq_tables_unwatched) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Tables overdue for a freshness check: {{ $value }}. Is the daemon, or dq watch, running?"
      - alert: DqOutboxStuck
        expr: max by (feed) (dq_outbox_oldest_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message for {{ $labels.feed }} has waited {{ $value | humanizeDuration }}."
      - alert: DqRuleFilesBroken
        expr: max(dq_rule_file_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rule file has a mistake that shuts a gate. Run dq lint.
      - alert: DqChecksErroring
        expr: |
          max by (domain) (
            sum without (dimension, status) (increase(dq_results_total{status="error"}[1h]))
            / sum without (dimension, status) (increase(dq_results_total[1h]))
          ) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the checks in {{ $labels.domain }} could not be run in the last hour."
      - alert: DqAuditsSlow
        expr: |
          histogram_quantile(0.9, max by (domain, le) (rate(dq_audit_duration_seconds_bucket[1h]))) > 900
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the audits in {{ $labels.domain }} take over 15 minutes."

  # Teams with channels in teams.yaml hear of these from dq first, grouped by cause.
  - name: dq-data
    rules:
      - alert: DqCriticalTableHeld
        expr: max by (domain, table, owner) (dq_hold_age_seconds{tier="1"}) > 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has been held for {{ $value | humanizeDuration }}. Run dq status."
      - alert: DqCriticalTableLate
        expr: max by (domain, table, owner) (dq_freshness_late{tier="1"}) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} is breaking its freshness rule."
      - alert: DqErrorBudgetSpent
        expr: min by (domain, table, owner) (dq_freshness_budget_left_ratio{tier=~"1|2"}) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has spent its 30-day error budget for freshness. Run dq report."
      - alert: DqPageUnanswered
        expr: max by (owner) (dq_oldest_incident_age_seconds{level="page", state="open"}) > 3600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.owner }} has not acknowledged a page in {{ $value | humanizeDuration }}."
