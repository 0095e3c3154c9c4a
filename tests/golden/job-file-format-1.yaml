name: web
kind: service
instances: 3
resources: {cpus: 0.5, mem: 256MiB, watts: 50}
ports: {http: any, admin: 31005}
env: {MODE: production}
secrets: {DB_PASSWORD: db-main}
labels: {team: shop}
user: www-data
role: public
workdir: /srv/web
fetch:
  - https://example.org/site.tar.gz
  - {uri: "https://example.org/tool", executable: true, cache: true, output_file: bin/tool}
container:
  image: nginx:1.27
  args: [--port, $(PORT_HTTP), 010]
  ports: {http: 80, dns: 53/udp}
  mounts: ["/etc/ssl:/etc/ssl:ro", "data:/var/lib/web"]
  privileged: false
  pull: always
constraints: ["rack in a, b", "hostname unique"]
placement: spread by rack
priority: -5
needs: [db, {job: cache, restart: true}]
health: {http: /, interval: 10s}
update: {max_unavailable: 2, canary: 1, rollback: true}
volumes: [{path: data, size: 1GiB}]
replace_after: never
stop_grace: 10s
---
name: render
kind: batch
retries: 2
timeout: 1h
gang: {ends_with: 0}
schedule: {cron: "30 2 * * *", timezone: Europe/Berlin}
executor: {command: python3 worker.py, shared: true, resources: {mem: 64}}
data_per_rank: [1.10, two]
---
name: publish
kind: batch
parallelism: 1
gang: true
after: [render]
executor: {command: [python3, worker.py]}
data_base64: AP8=
