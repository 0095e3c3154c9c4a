"""Starts each measured scheduler, gives it work and finds its leader, behind one interface."""
