# A service: two web servers with a health check, which update with no moment of downtime.
#
#   hasched apply examples/web.yaml --wait
#   hasched status web                        # shows the ports; try curl 127.0.0.1:PORT
#
# Then change GREETING and apply the file again.
name: web
kind: service
instances: 2
command: |
  echo "$GREETING from rank $HASCHED_RANK" > index.html
  exec python3 -u -m http.server --bind 127.0.0.1 "$PORT_HTTP"
resources: {cpus: 0.1, mem: 64MiB}
ports: [http]
env:
  GREETING: Hello
health: {http: /, interval: 1s}
# Each new server must be healthy before an old one stops, or the old version comes back.
update: {max_unavailable: 0, max_surge: 1, deadline: 1m, rollback: true}
stop_grace: 5s
