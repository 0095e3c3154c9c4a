"""Failures that other schedulers' users have met, as scripts for the simulator.

The seed still picks timings and limits. The judge sees each run as it sees any other, so a
script only needs to expect what goes beyond the promises.
"""

from chaos.sim.incidents import launching, leadership, mesos
from chaos.sim.incidents.script import INCIDENTS

__all__ = ["INCIDENTS", "launching", "leadership", "mesos"]
