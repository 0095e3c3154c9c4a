"""Measures hasched against its targets, side by side with two other schedulers."""
