"""Puts into words why a job is not at its goal. The reasons come from the scheduler's decisions."""
