"""Where a job's tasks could go, worked out from its file and the list of hosts."""

from chaos.history import HostListed
from chaos.judge.evidence import Evidence, Goal


def suitable_hosts(evidence: Evidence, goal: Goal) -> list[HostListed]:
    """The hosts that could hold one task of the job, if they had no other task."""
    return [
        host
        for host in evidence.history.of(HostListed)
        if host.cpus >= goal.spec["resources"]["cpus"]
        if all(_admits(constraint, host) for constraint in goal.spec.get("constraints", ()))
    ]


def fits_nowhere(evidence: Evidence, goal: Goal) -> bool:
    return bool(evidence.history.of(HostListed)) and not suitable_hosts(evidence, goal)


def _admits(constraint: str, host: HostListed) -> bool:
    attribute, *words = constraint.split()
    value = host.host if attribute == "hostname" else host.rack
    return "in" not in words or (value in words[-1].split(",")) != (words[0] == "not")
