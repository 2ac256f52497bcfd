# Scrapes one run on this machine. docs/alerts.md has the metrics.
#
#   nearline run --brokers 127.0.0.1:9092 --out runs/shop --metrics-port 9400 --token-file token
#   nearline serve runs/shop --token-file token
#   prometheus --config.file prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

# The rules group by `run`, so give all the targets of a run the same one.
scrape_configs:
  # With --role, list each role's port. `nearline monitor` has the run's figures too.
  - job_name: nearline-run
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["127.0.0.1:9400"]
        labels: {run: shop}

  - job_name: nearline-serve
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["127.0.0.1:8000"]
        labels: {run: shop}
