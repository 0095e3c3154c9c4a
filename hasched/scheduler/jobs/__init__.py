"""The reviews of jobs and ranks."""
