# For a Prometheus on the machine that runs `dq serve`. See docs/metrics.md for one elsewhere.
global:
  scrape_interval: 1m
rule_files: [alerts.yml]
scrape_configs:
  - job_name: dq
    static_configs:
      - targets: ["127.0.0.1:8400"]
