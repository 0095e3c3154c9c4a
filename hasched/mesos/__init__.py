"""The Mesos v1 scheduler API: finding the master, its event stream, calls, and translation."""
