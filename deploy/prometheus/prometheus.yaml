# The Prometheus of ../compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: spanwatch
    static_configs:
      - targets: ["spanwatch:9090"]
