"""The commands that set up and run replicas."""
