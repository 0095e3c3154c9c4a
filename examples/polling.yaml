# Jobs that keep time. `poll` runs at an interval, and waits before it retries. `oversized` fits no
# agent, so each of its runs is skipped at its deadline. `setup` runs once, and is then forgotten.
#
#   hasched apply examples/polling.yaml
#   hasched runs poll
#   hasched why oversized                     # after 10 s
#   hasched status setup                      # it has expired; applying again does not run it
name: poll
kind: batch
schedule: {every: 5s, from: "2026-01-01T00:00:01", overlap: queue, start_deadline: 1m}
retries: 1
backoff: {first: 2s, max: 1m}
command: |
  echo "polling for $HASCHED_SCHEDULED_AT, attempt $HASCHED_ATTEMPT"
  test "$HASCHED_ATTEMPT" -gt 1
---
name: oversized
kind: batch
schedule: {every: 5s, start_deadline: 3s}
resources: {cpus: 1000}
command: echo "started late"
---
name: setup
kind: batch
expire_after: 5s
command: echo "setting up"
