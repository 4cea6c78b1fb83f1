# Finds each role's containers through Compose's DNS, so `--scale worker=N` needs no change here.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules/*.yml]

scrape_configs:
  - job_name: lorafleet
    dns_sd_configs:
      - {names: [gateway, scheduler, worker], type: A, port: 9464, refresh_interval: 10s}
    relabel_configs:
      - {target_label: role, source_labels: [__meta_dns_name]}
      - {target_label: fleet, replacement: compose}
