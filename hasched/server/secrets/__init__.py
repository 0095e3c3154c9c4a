"""The values of secrets, which the scheduler never sees: their keys, and the secrets folder."""
