"""The proxies on each of a replica's links, which record messages and inject faults."""
