# A power cap: each rank draws 80 W and each agent offers 200 W, so an agent runs two at a time,
# although its processors have room for all ten.
#
#   hasched apply examples/power.yaml
#   hasched why power                         # the other ranks wait for watts
#   hasched logs power -f
name: power
kind: batch
instances: 10
command:
  - python3
  - -uc
  - |
    import time
    print("rank $(HASCHED_RANK) on $(HASCHED_HOST): +80 W at", time.time())
    time.sleep(1)
    print("rank $(HASCHED_RANK) on $(HASCHED_HOST): -80 W at", time.time())
resources: {cpus: 0.1, mem: 64MiB, watts: 80}
