# A pipeline: `extract` runs each night, and each later step when the one before it has succeeded.
# All three are told which night they are for, so a past one can be made up for.
#
#   hasched apply examples/nightly.yaml
#   hasched trigger extract --at '2024-03-01 02:30' --wait
#   hasched jobs
#   hasched logs publish                      # once the other two steps have run
name: extract
kind: batch
schedule: {cron: "30 2 * * *", timezone: Europe/Berlin}
command: echo "extracting $HASCHED_SCHEDULED_AT"; sleep 1
---
name: transform
kind: batch
after: [extract]
command: echo "transforming $HASCHED_SCHEDULED_AT"; sleep 1
---
name: publish
kind: batch
after: [transform]
command: echo "publishing $HASCHED_SCHEDULED_AT"
