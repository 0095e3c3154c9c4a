"""An agent: its tasks, executors, status updates and reservations."""
