# The variables of site.yaml.
stage: staging
servers: 1
memory: 64MiB
release: 1.10
