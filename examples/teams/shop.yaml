# A service within its team's guarantee, so it is never evicted. See namespaces.yaml.
name: web
namespace: shop
kind: service
instances: 1
command: sleep infinity
resources: {cpus: 1}
