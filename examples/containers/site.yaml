# A web server in Docker, from a private registry, with an address of its own. It needs real Mesos
# agents with Docker, and a Docker network. The image needs only busybox's `httpd`.
#
#   echo USER:PASSWORD | hasched secret set registry
#   echo /:visitor:sesame | hasched secret set site-login
#   hasched apply examples/containers/site.yaml --var image=IMAGE --var network=NETWORK --wait
#   hasched status site                       # shows the address
name: site
kind: service
container:
  image: ${{ image }}
  pull_secret: registry
  args: [httpd, -f, -p, "8080", -h, /www, -c, /etc/httpd.conf]
  network: ${{ network }}
  ports: {http: 8080}
  mounts: ["www:/www:ro", "httpd.conf:/etc/httpd.conf:ro"]
  options:
    ulimit: nofile=512
    read-only: true
    log-opt: [max-size=10m, max-file=3]
files:
  www/index.html: "Hello from a container\n"
  httpd.conf: {secret: site-login}
resources: {cpus: 0.1, mem: 64MiB}
limits: {cpus: 1, mem: 128MiB}
stop_grace: 1s
