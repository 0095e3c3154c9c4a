"""The Python client of a cluster's HTTP API."""

from hasched.client.client import Client

__all__ = ["Client"]
