global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard expect this name.
  - job_name: weir
    static_configs:
      - targets: ["weir:9090"]
