"""The scenarios that come with hasched, by what they attack."""
