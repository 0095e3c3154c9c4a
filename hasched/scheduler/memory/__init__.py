"""What a leader keeps in memory and does not store. A new leader rebuilds all of it."""
