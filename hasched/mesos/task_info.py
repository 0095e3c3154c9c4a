"""Builds the TaskInfo of one launch: its command, its environment, and its part of the offer."""

import re

from hasched.core.effects import Launch
from hasched.core.resources import thousandths
from hasched.mesos.incoming import is_plain
from hasched.proto import mesos_pb2 as mesos
from hasched.spec.job import port_variable

_REFERENCE = re.compile(r"\$\((\w+)\)", re.ASCII)


class Remainder:
    """What is left of an offer.

    One name can stand for several resources, with different reservations. A task must name each
    just as it was offered. Reserved ones go first, since no other role can use them.
    """

    def __init__(self, offer: mesos.Offer) -> None:
        self._pieces = sorted(filter(is_plain, offer.resources), key=lambda r: not r.reservations)
        self._left = [thousandths(piece.scalar.value) for piece in self._pieces]

    def take_scalar(self, task: mesos.TaskInfo, name: str, amount: float) -> None:
        wanted = thousandths(amount)
        for position, piece in enumerate(self._pieces):
            if piece.name == name and (share := min(wanted, self._left[position])):
                taken = task.resources.add()
                taken.CopyFrom(piece)
                taken.scalar.value = share / 1000
                self._left[position] -= share
                wanted -= share

    def take_ports(self, task: mesos.TaskInfo, ports: list[int]) -> None:
        for piece in self._pieces:
            spans = piece.ranges.range if piece.name == "ports" else ()
            if here := [port for port in ports if any(s.begin <= port <= s.end for s in spans)]:
                taken = task.resources.add()
                taken.CopyFrom(piece)
                del taken.ranges.range[:]
                taken.ranges.range.extend(mesos.Value.Range(begin=p, end=p) for p in sorted(here))


def describe_task(task: mesos.TaskInfo, launch: Launch, remainder: Remainder, user: str) -> None:
    attempt, spec = launch.attempt, launch.spec
    task.name = attempt.job
    task.task_id.value = attempt.id
    task.agent_id.value = attempt.agent_id
    for name, amount in spec.resources.items():
        remainder.take_scalar(task, name, amount)
    if attempt.ports:
        remainder.take_ports(task, [port.number for port in attempt.ports])
        task.discovery.visibility = mesos.DiscoveryInfo.FRAMEWORK
        task.discovery.name = attempt.job
        for port in attempt.ports:
            task.discovery.ports.ports.add(name=port.name, number=port.number, protocol="tcp")
    _describe_command(task.command, launch, user)
    for key, value in spec.labels.items():
        task.labels.labels.add(key=key, value=value)
    task.kill_policy.grace_period.nanoseconds = round(spec.stop_grace * 1e9)
    if spec.timeout is not None:
        # The executor keeps this time, so it holds while no scheduler runs.
        task.max_completion_time.nanoseconds = round(spec.timeout * 1e9)


def _describe_command(command: mesos.CommandInfo, launch: Launch, user: str) -> None:
    attempt, spec = launch.attempt, launch.spec
    environment = {
        **spec.env,
        "HASCHED_JOB": attempt.job,
        "HASCHED_RUN": str(attempt.run),
        "HASCHED_RANK": str(attempt.rank),
        "HASCHED_SIZE": str(launch.size),
        "HASCHED_ATTEMPT": str(attempt.number),
        "HASCHED_TASK_ID": attempt.id,
        "HASCHED_HOST": attempt.host,
        **{port_variable(port.name): str(port.number) for port in attempt.ports},
    }
    variables = command.environment.variables
    for name, value in environment.items():
        variables.add(name=name, value=value)
    command.user = user
    if isinstance(spec.command, str):
        command.value = spec.command
        return
    # A name that is not set stays as written, so `sh -c 'echo $(date)'` still works.
    words = [_REFERENCE.sub(lambda m: environment.get(m[1], m[0]), word) for word in spec.command]
    command.shell = False
    command.value = words[0]
    command.arguments.extend(words)
