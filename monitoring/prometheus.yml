# Scrapes `lorafleet serve MODEL --metrics-port 8001`. See docs/monitoring.md.
#   prometheus --config.file monitoring/prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules/*.yml

scrape_configs:
  - job_name: lorafleet
    # A fleet is one scheduler with its gateways and workers.
    static_configs:
      - targets: ["127.0.0.1:8001"]
        labels: {fleet: default, role: serve}
      # For a cluster, list every role's --metrics-port instead:
      # - targets: ["gateway-0:8001", "gateway-1:8001"]
      #   labels: {fleet: default, role: gateway}
      # - targets: ["scheduler:8001"]
      #   labels: {fleet: default, role: scheduler}
      # - targets: ["worker-0:8001", "worker-1:8001"]
      #   labels: {fleet: default, role: worker}
