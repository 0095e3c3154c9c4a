"""A migration from Marathon in the simulator, with a Marathon that may come back."""
