# An example. The rules and the dashboard depend only on the two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: neutrino-server
    # Off loopback the server speaks TLS. Copy ca.pem from its state folder, and name it here.
    # scheme: https
    # tls_config: { ca_file: /etc/prometheus/neutrino-ca.pem }
    static_configs:
      - targets: ["127.0.0.1:9696"]

  # Each agent needs --metrics-listen on an address that Prometheus can reach.
  - job_name: neutrino-agent
    static_configs:
      - targets: ["10.99.0.11:9697", "10.99.0.12:9697"]
