# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a healthy estate raises nothing
    interval: 5m
    input_series:
      - {series: 'up{job="dq", instance="a"}', values: 1x24}
      - {series: 'up{job="dq", instance="b"}', values: 0x24}
      - {series: dq_tables_unwatched, values: 0x24}
      - {series: dq_rule_file_problems, values: 0x24}
      - {series: 'dq_outbox_oldest_age_seconds{feed="alerts"}', values: 60x24}
      - {series: 'dq_results_total{domain="finance", status="pass"}', values: 0+99x24}
      - {series: 'dq_results_total{domain="finance", status="error"}', values: 0+1x24}
      - {series: 'dq_audit_duration_seconds_bucket{domain="finance", le="900.0"}', values: 0+1x24}
      - {series: 'dq_audit_duration_seconds_bucket{domain="finance", le="+Inf"}', values: 0+1x24}
      - {series: 'dq_hold_age_seconds{table="scratch", tier="3"}', values: 9000x24}
      - {series: 'dq_freshness_late{table="scratch", tier="3"}', values: 1x24}
      - {series: 'dq_freshness_budget_left_ratio{table="payments", tier="1"}', values: 0.2x24}
      - {series: 'dq_oldest_incident_age_seconds{level="page", state="acknowledged"}', values: 9000x24}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}

  - name: every fault raises its alert
    interval: 5m
    input_series:
      - {series: 'up{job="dq"}', values: 0x24}
      - {series: dq_tables_unwatched, values: 3x24}
      - {series: dq_rule_file_problems, values: 1x24}
      - {series: 'dq_outbox_oldest_age_seconds{feed="alerts"}', values: 0+300x24}
      - {series: 'dq_results_total{domain="finance", status="pass"}', values: 0+4x24}
      - {series: 'dq_results_total{domain="finance", status="error"}', values: 0+1x24}
      - {series: 'dq_audit_duration_seconds_bucket{domain="finance", le="900.0"}', values: 0x24}
      - {series: 'dq_audit_duration_seconds_bucket{domain="finance", le="3600.0"}', values: 0+1x24}
      - {series: 'dq_audit_duration_seconds_bucket{domain="finance", le="+Inf"}', values: 0+1x24}
      - {series: 'dq_hold_age_seconds{table="payments", tier="1", instance="a"}', values: 0+300x24}
      - {series: 'dq_hold_age_seconds{table="payments", tier="1", instance="b"}', values: 0+300x24}
      - {series: 'dq_freshness_late{table="payments", tier="1"}', values: 1x24}
      - {series: 'dq_freshness_budget_left_ratio{table="payments", tier="1"}', values: -0.5x24}
      - {series: 'dq_oldest_incident_age_seconds{owner="finance", level="page", state="open"}', values: 0+300x24}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="DqMetricsDown"}', value: 1}
          - {labels: '{alertname="DqNobodyWatching"}', value: 1}
          - {labels: '{alertname="DqOutboxStuck"}', value: 1}
          - {labels: '{alertname="DqRuleFilesBroken"}', value: 1}
          - {labels: '{alertname="DqChecksErroring"}', value: 1}
          - {labels: '{alertname="DqAuditsSlow"}', value: 1}
          - {labels: '{alertname="DqCriticalTableHeld"}', value: 1}
          - {labels: '{alertname="DqCriticalTableLate"}', value: 1}
          - {labels: '{alertname="DqErrorBudgetSpent"}', value: 1}
          - {labels: '{alertname="DqPageUnanswered"}', value: 1}
    alert_rule_test:
      - {alertname: DqCriticalTableHeld, eval_time: 55m, exp_alerts: []}
      - alertname: DqCriticalTableHeld
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, table: payments}
            exp_annotations: {summary: payments has been held for 2h 0m 0s. Run dq status.}
