"""Tries to break hasched's promises: with real processes, in a simulator, and in a model."""
