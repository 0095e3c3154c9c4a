# Two teams share the 12 cpus of `hasched dev`. docs/guides/share-a-cluster.md walks through it.
#
#   hasched namespace apply examples/teams/namespaces.yaml
#   hasched apply examples/teams/labs.yaml           # borrows the whole cluster
#   hasched apply examples/teams/shop.yaml --wait    # takes some of it back
#   hasched namespaces
name: shop
guarantee: {cpus: 8}
limit: {cpus: 8}
---
name: labs
guarantee: {cpus: 4}
