# A web server with a step that runs first, and a sidecar that ships its access log.
#
#   hasched apply examples/sidecars.yaml --wait
#   hasched logs pages --init render
#   hasched logs pages --sidecar shipper       # the health checks' requests
#   hasched delete pages
name: pages
kind: service
ports: [http]
init:
  - name: render
    command: |
      mkdir site && echo "Rendered for rank $HASCHED_RANK" > site/index.html
      touch access.log && echo "rendered 1 page"
command: exec python3 -u -m http.server --bind 127.0.0.1 --directory site "$PORT_HTTP" 2>> access.log
health: {http: /, interval: 1s}
sidecars:
  - name: shipper
    command: echo "shipper $$ starts"; exec tail -n +1 -f access.log
    resources: {cpus: 0.05, mem: 32}
