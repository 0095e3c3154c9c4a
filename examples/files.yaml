# A service that brings its own configuration and script, and labels its port for discovery.
#
#   hasched apply examples/files.yaml --wait
#   hasched status notice                     # shows the port; try curl 127.0.0.1:PORT
#
# Then change the page and apply the file again: the task is replaced.
name: notice
kind: service
command: bin/serve
files:
  site/index.html: |
    <p>Closed until $MONDAY. It's written just as it stands.</p>
  bin/serve:
    executable: true
    text: |
      #!/bin/sh
      exec python3 -u -m http.server --bind 127.0.0.1 --directory site "$PORT_HTTP"
ports: [http]
discovery:
  http: {labels: {vhost: notice.example.org}}
# Leaves what is reserved for the role to the jobs that need it.
resources_from: unreserved
