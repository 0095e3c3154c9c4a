"""Formats and prints results. Nothing here talks to a cluster."""
