"""Backups of a store: their format, and what `hasched state` does with them."""
