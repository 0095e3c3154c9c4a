"""What a launch takes besides room: its role, its secrets, and the services that it needs."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import serving_task
from hasched.scheduler.model.state import State
from hasched.spec.dependencies import service_variable
from hasched.spec.job import Job as Spec
from hasched.spec.launch_size import MAX_GANG_LAUNCH_COST, VARIABLE_BYTES, cost_of_texts
from hasched.spec.privileges import root_access

# Linux starts no process with a variable over 128 KiB, or by default with 2 MiB of them.
MAX_ADDRESSES_BYTES = 120 * 1024
MAX_ADDRESSES_WEIGHT = 100


class Lack(NamedTuple):
    reason: Literal["role", "root", "secret", "needs"]
    detail: str
    job: str | None = None  # the needed service, if it is to blame


class Addresses(NamedTuple):
    variables: Mapping[str, str]
    digest: int
    weight: float = 0


_NONE = Addresses({}, 0)


class Prerequisites:
    def __init__(self, state: State, roles: Sequence[str]) -> None:
        self._state = state
        self.roles = roles
        self.allow_root = False
        self.secrets: frozenset[str] = frozenset()
        # By service and `whole`: what its addresses were worked out from, and the result.
        self._known: dict[tuple[str, bool], tuple[object, Addresses | str]] = {}
        # By service: what its dependents were last reviewed against.
        self._acted_on: dict[str, tuple[Addresses | None, bool]] = {}

    def role_of(self, spec: Spec) -> str:
        return spec.role or self.roles[0]

    def lack(self, spec: Spec) -> Lack | None:
        """The first thing that is missing."""
        if spec.role and spec.role not in self.roles:
            return Lack("role", f"the role {spec.role!r} is not among the leader's --roles")
        if spec.volumes and self.role_of(spec) == "*":
            return Lack("role", "volumes need a role, and Mesos reserves nothing for '*'")
        if not self.allow_root and (cause := root_access(spec)):
            return Lack("root", f"{cause}, and the leader runs without --allow-root")
        for name in spec.secrets.values():
            if name not in self.secrets:
                return Lack("secret", f"the leader's --secrets-dir has no usable file {name!r}")
        for need in spec.needs:
            if isinstance(problem := self._given_to(spec, need.job), str):
                return Lack("needs", f"it needs {need.job!r}, which {problem}", need.job)
        if spec.needs and self._is_too_heavy(spec):
            return Lack("needs", "the services that it needs have too many addresses to hand over")
        return None

    def weight_of(self, spec: Spec) -> int:
        """That of one launch, with the addresses that it is given."""
        found = (self._given_to(spec, need.job) for need in spec.needs)
        return spec.launch_cost + int(sum(a.weight for a in found if isinstance(a, Addresses)))

    def _is_too_heavy(self, spec: Spec) -> bool:
        found = (self._given_to(spec, need.job) for need in spec.needs)
        given = (item for a in found if isinstance(a, Addresses) for item in a.variables.items())
        size = sum(len(name) + len(text) + VARIABLE_BYTES for name, text in given)
        if size > max(spec.spare_launch_bytes, 0):
            return True
        weight = self.weight_of(spec)
        if spec.gang and spec.instances * weight > MAX_GANG_LAUNCH_COST:
            return True
        return weight - spec.launch_cost > MAX_ADDRESSES_WEIGHT

    def has_news(self, service: str) -> bool:
        """Whether its dependents must be reviewed, which the caller then sees to."""
        found = self.addresses_of(service)
        seen = None if isinstance(found, str) else found, self.why_down(service) is None
        is_news = self._acted_on.get(service, (None, False)) != seen
        self._acted_on[service] = seen
        return is_news

    def note_needs_met(self, job: Job) -> Job:
        """Stores which needed services the job has seen whole, since they were last stopped."""
        spec = self._state.index.jobs[job.name].specs[job.version]
        if not isinstance(spec, Spec) or not (spec.needs or job.needs_met):
            return job
        met = [
            need.job
            for need in spec.needs
            if (need.job in job.needs_met and self._why_off(need.job) is None)
            or isinstance(self.addresses_of(need.job), Addresses)
        ]
        if met != job.needs_met:
            job = edit(job)
            job.needs_met[:] = met
            self._state.jobs.put(job.name, job)
        return job

    def have_moved(self, spec: Spec, digest: int) -> bool:
        """Whether a task must restart for new addresses. Only once those are complete."""
        followed = [self.addresses_of(need.job) for need in spec.needs if need.restart]
        if not followed or any(isinstance(each, str) for each in followed):
            return False
        addresses = self.addresses_for(spec)
        return addresses is not None and addresses.digest != digest

    def addresses_for(self, spec: Spec) -> Addresses | None:
        """None unless every needed service will do. The digest covers those with `restart`."""
        if not spec.needs:
            return _NONE
        variables: dict[str, str] = {}
        digest = 0
        for need in spec.needs:
            if isinstance(addresses := self._given_to(spec, need.job), str):
                return None
            variables |= addresses.variables
            digest ^= addresses.digest if need.restart else 0
        return Addresses(variables, digest)

    def addresses_of(self, name: str, *, whole: bool = True) -> Addresses | str:
        """Those of all of a service's ranks, or of its ready ones. Text says what is wrong."""
        if problem := self._why_off(name):
            self._known.pop((name, whole), None)
            return problem
        job, index = self._state.jobs[name], self._state.index.jobs[name]
        basis = (job.created_at, job.instances, index.readiness_changes)
        if (name, whole) not in self._known or self._known[name, whole][0] != basis:
            self._known[name, whole] = basis, self._collect(job, index, whole)
        return self._known[name, whole][1]

    def why_down(self, name: str) -> str | None:
        """None if the service has a ready task."""
        is_ready = self._state.index.of_job(name).ready
        return self._why_off(name) or (None if is_ready else "has no ready task")

    def _why_off(self, name: str) -> str | None:
        if (job := self._state.jobs.get(name)) is None:
            return "does not exist"
        if job.batch:
            return "is a batch job; use `after` for those"
        if job.stopped or job.deleting:
            return "is stopped"
        return None if job.instances else "is scaled to 0"

    def _given_to(self, spec: Spec, service: str) -> Addresses | str:
        """A job waits for all of a service's ranks only until it has once seen them all ready."""
        found = self.addresses_of(service)
        job = self._state.jobs.get(spec.name)
        if isinstance(found, str) and job and service in job.needs_met:
            found = self.addresses_of(service, whole=False)
        if isinstance(found, str):
            # So that it is news when the service is back, even as it was.
            is_up = self._acted_on.get(service, (None, False))[1] and not self.why_down(service)
            self._acted_on[service] = None, is_up
        return found

    def _collect(self, job: Job, index: JobIndex, whole: bool) -> Addresses | str:
        if index.ready < (job.instances if whole else 1):
            return f"has {index.ready} of {job.instances} tasks ready"
        lists: dict[str, list[str]] = {}
        for number in range(job.instances) if whole else sorted(index.of_run(0).ranks):
            rank = self._state.rank(job.name, 0, number)
            if attempt := serving_task(self._state.attempts, rank) if rank else None:
                for port in attempt.ports:
                    variable = service_variable(job.name, port.name)
                    lists.setdefault(variable, []).append(address(attempt.host, port.number))
            elif whole:
                return f"has no ready task for rank {number}"
        variables = {name: ",".join(addresses) for name, addresses in sorted(lists.items())}
        if any(len(text) > MAX_ADDRESSES_BYTES for text in variables.values()):
            return "has too many addresses for one variable"
        digest = zlib.crc32(repr(variables).encode())
        return Addresses(variables, digest, cost_of_texts(variables.values()))


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
