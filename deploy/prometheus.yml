# Scrapes the Ray nodes of docker-compose.yml. A job's own counters are ray_batchinfer_*, on the head.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: /run/secrets/ray_token
    static_configs:
      - targets: [head:8080]
    dns_sd_configs:
      - names: [worker, gpu-worker]
        type: A
        port: 8080
