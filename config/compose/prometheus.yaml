global:
  scrape_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # The alerts look for "spanscore" in the job's name. DNS gives every replica's address.
  - job_name: spanscore
    dns_sd_configs:
      - {names: [spanscore], type: A, port: 9464}
    relabel_configs:
      - {target_label: namespace, replacement: compose}
