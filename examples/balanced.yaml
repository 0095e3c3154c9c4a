# A service behind a load balancer, which loses no request in an update.
#
#   hasched apply examples/balanced.yaml --wait
#   hasched haproxy examples/haproxy.cfg      # in another terminal
#   curl 127.0.0.1:8080
#   hasched restart shop --wait               # keep asking meanwhile
name: shop
kind: service
instances: 2
# It is alive at once, but has nothing to serve for a second. It exits on SIGTERM, with no drain.
command: |
  (sleep 1; echo "Hello from rank $HASCHED_RANK" > index.html) &
  exec python3 -u -m http.server --bind "$HASCHED_HOST" "$PORT_HTTP"
resources: {cpus: 0.1, mem: 64MiB}
ports: [http]
ready: {http: /index.html}
