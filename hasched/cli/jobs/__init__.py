"""The commands about jobs and job files."""
