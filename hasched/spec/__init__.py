"""Job files and JSON in, a validated job out."""
