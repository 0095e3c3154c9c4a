"""Runs tasks as real processes: sandboxes, users, fetching and health checks."""
