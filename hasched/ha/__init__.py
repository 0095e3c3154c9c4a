"""High availability for any Mesos framework."""
