"""The replicated log in ZooKeeper: tables of records, fenced commits and snapshots."""
