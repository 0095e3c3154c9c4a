"""The commands about single tasks and their output."""
