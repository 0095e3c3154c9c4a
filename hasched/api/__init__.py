"""The HTTP API.

`server` assembles `routes`, `dashboard` and `access` (tokens, TLS and origins) into a process.
"""
