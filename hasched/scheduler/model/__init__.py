"""The scheduler's records and indexes, and the events and effects of a step."""
