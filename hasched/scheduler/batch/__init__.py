"""What only batch jobs do: runs, gangs, schedules and pipelines."""
