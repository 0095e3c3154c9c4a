# Batch work that takes any idle room. See namespaces.yaml.
name: train
namespace: labs
kind: batch
preemptible: true
instances: 12
command: sleep 3600
resources: {cpus: 1}
