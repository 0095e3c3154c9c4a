"""Runs the model as a server, with HTTP on loopback, the wall clock and real processes."""
