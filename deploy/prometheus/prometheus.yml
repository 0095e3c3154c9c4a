# /etc/prometheus/prometheus.yml, or the parts to add to yours. Beside it go alerts.yml, the CA's
# certificate as hasched-ca.pem, and as hasched-token the output of
#   hasched token add prometheus --scope read --config /etc/hasched/hasched.toml

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Every replica, and never the load balancer. The alerts and the dashboard take each job whose
  # name starts with `hasched` to be one cluster.
  - job_name: hasched
    scheme: https
    authorization: {type: Bearer, credentials_file: hasched-token}
    tls_config: {ca_file: hasched-ca.pem}
    static_configs:
      - targets:
          - replica1.example.com:8470
          - replica2.example.com:8470
          - replica3.example.com:8470

  # Your own services: each ready task's port that is named `metrics`. The token goes to hasched
  # alone, and not to the tasks.
  - job_name: services
    http_sd_configs:
      - url: https://hasched.example.com/v1/discovery?namespace=*&port=metrics
        refresh_interval: 15s
        # Prometheus 2.42 does not fill in the default `type` here, and then gets 401.
        authorization: {type: Bearer, credentials_file: hasched-token}
        tls_config: {ca_file: hasched-ca.pem}
    relabel_configs:
      - {source_labels: [__meta_hasched_job], target_label: job_name}
      - {source_labels: [__meta_hasched_namespace], target_label: namespace}
      - {source_labels: [__meta_hasched_rank], target_label: rank}
