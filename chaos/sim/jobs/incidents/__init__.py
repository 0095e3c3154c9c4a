"""Failures that other schedulers' users have met, as scripts for the simulator.

The seed still picks timings and limits. The judge sees each run as it sees any other, so a
script only needs to expect what goes beyond the promises.
"""

from chaos.sim.jobs.incidents import launching, leadership, mesos, preemption, volumes, workloads
from chaos.sim.jobs.incidents.script import INCIDENTS

# These take seconds for a seed, where the others take a fraction of one.
COSTLY = ("gang_whose_records_total_two_megabytes",)

__all__ = [
    "COSTLY",
    "INCIDENTS",
    "launching",
    "leadership",
    "mesos",
    "preemption",
    "volumes",
    "workloads",
]
