# One job file for staging and production, with what differs in variables.
#
#   hasched apply examples/variables/site.yaml --vars examples/variables/staging.yaml --wait
#   hasched apply examples/variables/site.yaml --vars examples/variables/staging.yaml --var release=1.20
name: site-${{ stage }}
kind: service
instances: ${{ servers }}
# A value reaches the shell through `env`, so the shell does not interpret it.
command: |
  echo "release $RELEASE" > index.html
  exec python3 -u -m http.server --bind 127.0.0.1 "$PORT_HTTP"
resources: {cpus: 0.1, mem: ${{ memory }}}
ports: [http]
env:
  RELEASE: ${{ release }}
health: {http: /, interval: 1s}
