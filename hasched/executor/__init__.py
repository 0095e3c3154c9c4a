"""A small library for writing custom executors."""
