# The parts of a Prometheus configuration that watch fairhour.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fairhour
    scrape_interval: 30s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/fairhour-token # Holds the portal's FAIRHOUR_METRICS_TOKEN.
    static_configs:
      # One address is enough, however many web servers stand behind it: each reads the same database.
      - targets: [fairhour.example.org]
