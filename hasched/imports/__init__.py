"""Turns the definitions of other schedulers into jobs, and says what did not carry over."""
