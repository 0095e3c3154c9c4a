"""Everything that is kept in ZooKeeper: the election, the fence, the log and its snapshots."""
