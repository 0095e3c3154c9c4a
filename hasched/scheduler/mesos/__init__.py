"""Translates between Mesos's messages and the scheduler's offers, launches and volumes."""
