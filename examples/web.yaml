# A service: two small web servers, each on a port that Mesos picks.
#
#   hasched apply examples/web.yaml --wait
#   hasched status web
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
stop_grace: 5s
