"""`hasched migrate marathon`: reads Marathon and Mesos, and makes a store of what they hold."""
