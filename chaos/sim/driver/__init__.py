"""The driver with `zk=` in the simulator: its world, its seeds and its planted bugs."""
