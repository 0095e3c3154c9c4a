"""Evicts preemptible tasks for work that has a better right to their room.

`victims.py` says which tasks may go, `planning.py` chooses among them, and `preemptor.py` decides
when to do so, and stores the result.
"""
