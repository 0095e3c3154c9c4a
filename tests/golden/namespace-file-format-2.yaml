name: shop
guarantee: {cpus: 6, mem: 16GiB, gpus: 0}
limit: {cpus: 10.5, mem: 32GiB, licences: 2}
weight: 2.5
users: [shop, 2001]
roles: [shop, "*"]
host_access: true
---
name: lab
