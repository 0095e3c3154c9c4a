"""The ZooKeeper client: a small interface, its implementation on kazoo, and credentials."""
