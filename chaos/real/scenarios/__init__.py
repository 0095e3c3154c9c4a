"""The scenarios that come with hasched, by the part that fails."""
