# A batch job: six ranks, three at a time, each adding up its share of the numbers below a million.
#
#   hasched apply examples/ranks.yaml --wait
#   hasched logs ranks
name: ranks
kind: batch
instances: 6
parallelism: 3
retries: 1
timeout: 1m
command:
  - python3
  - -uc
  - |
    import time
    print("rank $(HASCHED_RANK) of $(HASCHED_SIZE)")
    time.sleep(1)  # long enough to watch
    print("sum", sum(range($(HASCHED_RANK), 1_000_000, $(HASCHED_SIZE))))
resources: {cpus: 0.25, mem: 64MiB, watts: 10}
