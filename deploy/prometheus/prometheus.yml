# For a Prometheus on the Compose network `fairshare_services`, where a service's name resolves to every replica.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fairshare
    dns_sd_configs:
      - names: [api, dispatcher, reaper, agent]
        type: A
        port: 9464
