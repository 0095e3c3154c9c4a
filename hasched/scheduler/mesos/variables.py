"""The variables that the scheduler gives to a task."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.prerequisites import address
from hasched.scheduler.model.effects import Launch
from hasched.spec.values import port_variable

# Only short ones: a list of addresses, repeated, could make a launch of any size.
_OWN_REFERENCE = re.compile(r"\$\((PORT_\w+|HASCHED_(?:HOST|RANK|TASK_ID))\)", re.ASCII)


def environment(env: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A job's `env` with what the scheduler gives. An entrypoint has no shell to rename those."""
    expanded = {
        name: _OWN_REFERENCE.sub(lambda found: given.get(found[1], found[0]), value)
        for name, value in env.items()
    }
    return {**expanded, **given}


class TaskVariables:
    """For the launches of one step, over which a gang's members are spread."""

    def __init__(self) -> None:
        self._gangs: dict[str, dict[str, str]] = {}  # by the task ID of rank 0

    def of(self, launch: Launch) -> dict[str, str]:
        attempt = launch.attempt
        variables = {
            "HASCHED_JOB": attempt.job,
            "HASCHED_RUN": str(attempt.run),
            "HASCHED_RANK": str(attempt.rank),
            "HASCHED_SIZE": str(launch.size),
            "HASCHED_ATTEMPT": str(attempt.number),
            "HASCHED_TASK_ID": attempt.id,
            "HASCHED_HOST": attempt.host,
            **launch.services,
        }
        for port in attempt.ports:
            variables[port_variable(port.name)] = str(port.number)
        if launch.scheduled_at:
            time = datetime.fromtimestamp(launch.scheduled_at, UTC)
            variables["HASCHED_SCHEDULED_AT"] = time.isoformat().replace("+00:00", "Z")
            date = time.astimezone(launch.timezone).date()
            variables["HASCHED_SCHEDULED_DATE"] = date.isoformat()
            variables["HASCHED_TIMEZONE"] = str(launch.timezone)
        if launch.gang:
            variables |= self._of_gang(launch.gang)
        return variables

    def _of_gang(self, members: Sequence[Attempt]) -> dict[str, str]:
        if (variables := self._gangs.get(members[0].id)) is None:
            variables = {"HASCHED_HOSTS": ",".join(member.host for member in members)}
            if members[0].ports:
                peers = (address(member.host, member.ports[0].number) for member in members)
                variables["HASCHED_PEERS"] = ",".join(peers)
            self._gangs[members[0].id] = variables
        return variables
