"""What a leader keeps in memory and does not store."""
