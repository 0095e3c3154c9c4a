"""The nested parts of a job: its container, executor, schedule, health check and so on."""
