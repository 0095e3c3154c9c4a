"""The session with Mesos: finding the leading master, subscribing, and sending calls."""
