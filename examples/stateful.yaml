# A service with a volume: each of its tasks signs a guest book, which outlives them all.
#
#   hasched apply examples/stateful.yaml --wait
#   hasched restart guestbook --wait
#   hasched logs guestbook                    # two signatures
#   hasched volumes
#   hasched delete guestbook --purge          # without --purge, the data is kept
name: guestbook
kind: service
volumes: [{path: data, size: 16MiB}]
command: |
  echo "$HASCHED_TASK_ID was here" >> data/index.html
  cat data/index.html
  exec python3 -u -m http.server --bind 127.0.0.1 --directory data "$PORT_HTTP"
ports: [http]
health: {http: /, interval: 1s}
