"""Measures the job scheduler and the drivers, beside pymesos and a textbook scheduler."""
