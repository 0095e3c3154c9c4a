"""What a launch takes besides room: its role, its secrets, and the services that it needs."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hasched.core.index.jobs import JobIndex
from hasched.core.lifecycle import is_ready
from hasched.core.state import State
from hasched.proto.records_pb2 import Attempt, Job
from hasched.spec.dependencies import service_variable
from hasched.spec.job import Job as Spec
from hasched.spec.weight import MAX_GANG_WEIGHT, weight_of_texts

# Linux starts no process with a variable over 128 KiB, or by default with 2 MiB of them.
MAX_ADDRESSES_BYTES = 120 * 1024
MAX_ADDRESSES_WEIGHT = 100


class Lack(NamedTuple):
    reason: Literal["role", "secret", "needs"]
    detail: str


class Addresses(NamedTuple):
    variables: Mapping[str, str]
    digest: int
    weight: float = 0


_NONE = Addresses({}, 0)


class Prerequisites:
    def __init__(self, state: State, roles: Sequence[str]) -> None:
        self._state = state
        self.roles = roles
        self.secrets: frozenset[str] = frozenset()
        # By service: what its addresses were worked out from, and the result.
        self._known: dict[str, tuple[object, Addresses | str]] = {}
        # By service: what its dependents were last reviewed against.
        self._acted_on: dict[str, Addresses | None] = {}

    def role_of(self, spec: Spec) -> str:
        return spec.role or self.roles[0]

    def lack(self, spec: Spec) -> Lack | None:
        """The first thing that is missing."""
        if spec.role and spec.role not in self.roles:
            return Lack("role", f"the role {spec.role!r} is not among the leader's --roles")
        if spec.volumes and self.role_of(spec) == "*":
            return Lack("role", "volumes need a role, and Mesos reserves nothing for '*'")
        for name in spec.secrets.values():
            if name not in self.secrets:
                return Lack("secret", f"the leader's --secrets-dir has no usable file {name!r}")
        for need in spec.needs:
            if isinstance(problem := self.addresses_of(need.job), str):
                self._acted_on[need.job] = None
                return Lack("needs", f"it needs {need.job!r}, which {problem}")
        if spec.needs and self._is_too_heavy(spec):
            return Lack("needs", "the services that it needs have too many addresses to hand over")
        return None

    def weight_of(self, spec: Spec) -> int:
        """That of one launch, with the addresses that it is given."""
        found = (self.addresses_of(need.job) for need in spec.needs)
        return spec.launch_weight + int(sum(a.weight for a in found if isinstance(a, Addresses)))

    def _is_too_heavy(self, spec: Spec) -> bool:
        weight = self.weight_of(spec)
        if spec.gang and spec.instances * weight > MAX_GANG_WEIGHT:
            return True
        return weight - spec.launch_weight > MAX_ADDRESSES_WEIGHT

    def has_news(self, service: str) -> bool:
        """Whether its dependents must be reviewed, which the caller then sees to."""
        found = self.addresses_of(service)
        addresses = None if isinstance(found, str) else found
        is_news = self._acted_on.get(service) != addresses
        self._acted_on[service] = addresses
        return is_news

    def have_moved(self, spec: Spec, digest: int) -> bool:
        """Whether a task must restart for new addresses. Not while it could not start again."""
        addresses = self.addresses_for(spec)
        return addresses is not None and addresses.digest not in (0, digest)

    def addresses_for(self, spec: Spec) -> Addresses | None:
        """None unless every needed service is ready. The digest covers those with `restart`."""
        if not spec.needs:
            return _NONE
        variables: dict[str, str] = {}
        digest = 0
        for need in spec.needs:
            if isinstance(addresses := self.addresses_of(need.job), str):
                self._acted_on[need.job] = None
                return None
            variables |= addresses.variables
            digest ^= addresses.digest if need.restart else 0
        return Addresses(variables, digest)

    def addresses_of(self, name: str) -> Addresses | str:
        """A service is ready when every rank is. Otherwise, the text says what is wrong."""
        job, index = self._state.jobs.get(name), self._state.index.of_job(name)
        if job is None:
            self._known.pop(name, None)
            return "does not exist"
        if job.batch:
            return "is a batch job; use `after` for those"
        if job.stopped or job.deleting or not job.instances:
            return "is stopped"
        basis = (job.created_at, job.instances, index.readiness_changes)
        if name not in self._known or self._known[name][0] != basis:
            self._known[name] = basis, self._collect(job, index)
        return self._known[name][1]

    def _collect(self, job: Job, index: JobIndex) -> Addresses | str:
        if index.ready < job.instances:
            return f"has {index.ready} of {job.instances} tasks ready"
        lists: dict[str, list[str]] = {}
        for number in range(job.instances):
            if (attempt := self._serving(job.name, number)) is None:
                return f"has no ready task for rank {number}"
            for port in attempt.ports:
                variable = service_variable(job.name, port.name)
                lists.setdefault(variable, []).append(address(attempt.host, port.number))
        variables = {name: ",".join(addresses) for name, addresses in sorted(lists.items())}
        if any(len(text) > MAX_ADDRESSES_BYTES for text in variables.values()):
            return "has too many addresses for one variable"
        digest = zlib.crc32(repr(variables).encode())
        return Addresses(variables, digest, weight_of_texts(variables.values()))

    def _serving(self, job: str, number: int) -> Attempt | None:
        rank = self._state.rank(job, 0, number)
        for task_id in (rank.predecessor, rank.holder) if rank else ():
            if task_id and is_ready(attempt := self._state.attempts[task_id]):
                return attempt
        return None


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
