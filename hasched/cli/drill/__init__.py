"""`hasched drill`, which tests a failover on a live cluster."""
