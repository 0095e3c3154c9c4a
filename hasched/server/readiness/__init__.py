"""The `ready` checks that the leader makes over the network."""
