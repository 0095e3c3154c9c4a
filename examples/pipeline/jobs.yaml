# A nightly chain that breaks, and is mended: one extract, 20 transforms, and one load.
# Two of the transforms fail until BROKEN is taken out. Only those two then run again.
#
#   hasched apply examples/pipeline/jobs.yaml
#   hasched trigger extract --at 2024-03-01T02:30Z --wait    # fails, and skips `load`
#   sed '/BROKEN:/d' examples/pipeline/jobs.yaml | hasched apply -
#   hasched retry transform --wait
#   hasched backfill extract --from 2024-03-01 --to 2024-03-03 --wait
name: extract
kind: batch
schedule: "30 2 * * *"
command: echo "extracted $HASCHED_SCHEDULED_DATE"
---
name: transform
kind: batch
after: [extract]
instances: 20
env:
  BROKEN: 7 13
command: |
  case " $BROKEN " in *" $HASCHED_RANK "*) echo "part $HASCHED_RANK is damaged" >&2; exit 1;; esac
  sleep 1
  echo "transformed part $HASCHED_RANK of $HASCHED_SCHEDULED_DATE"
---
name: load
kind: batch
after: [transform]
command: echo "loaded $HASCHED_SCHEDULED_DATE"
