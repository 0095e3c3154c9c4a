"""The commands for secrets, and for the keys that encrypt them."""
