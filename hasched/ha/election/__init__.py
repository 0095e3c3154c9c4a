"""Leader election, and the failure detection that decides when to take over."""
