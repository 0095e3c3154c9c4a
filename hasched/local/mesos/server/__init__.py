"""The model's driver for real use: HTTP on loopback, the wall clock and real processes."""
