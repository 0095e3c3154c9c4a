"""A leading master: the scheduler API, the allocator, and what it knows of the agents."""
