"""An executor's side of Mesos: the connection to its agent, and a drop-in for pymesos's driver."""
