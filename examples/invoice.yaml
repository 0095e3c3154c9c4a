# A job that runs only on request, with parameters. The job after it inherits them.
#
#   hasched apply examples/invoice.yaml
#   hasched trigger invoice --param 'CUSTOMER=Smith & Sons' --wait
#   hasched logs send-invoice
name: invoice
kind: batch
params: {CUSTOMER: null, FORMAT: pdf}   # null: each trigger must give it
command: printf 'writing a %s for %s\n' "$FORMAT" "$CUSTOMER"; sleep 1
---
name: send-invoice
kind: batch
after: [invoice]
command: [printf, 'sending the %s to %s\n', $(FORMAT), $(CUSTOMER)]
