"""What a launch takes besides room: permission, a role, secrets, and the services that it needs."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from hasched.proto.records_pb2 import Job
from hasched.scheduler.model import permissions
from hasched.scheduler.model.endpoints import endpoint
from hasched.scheduler.model.inputs import NO_SECRETS
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import serving_task
from hasched.scheduler.model.state import Records
from hasched.spec.dependencies import service_variable
from hasched.spec.job import Job as Spec
from hasched.spec.launch_size import MAX_GANG_LAUNCH_COST, VARIABLE_BYTES, cost_of_texts
from hasched.spec.names import full_name, short_name
from hasched.spec.privileges import UNPRIVILEGED_USER, root_access

# Linux starts no process with a variable over 128 KiB, or by default with 2 MiB of them.
MAX_ADDRESSES_BYTES = 120 * 1024
MAX_ADDRESSES_COST = 100


class Policy(NamedTuple):
    """What the operator allows jobs. A job that names no role gets the first."""

    roles: Sequence[str] = ("hasched",)
    allow_root: bool = False
    user: str = UNPRIVILEGED_USER  # of a job that names none


class MissingPrerequisite(NamedTuple):
    reason: Literal["namespace", "role", "root", "secret", "needs"]
    detail: str
    job: str | None = None  # the needed service, if it is the cause
    secret: str = ""
    way_out: str = ""  # if the namespace is the cause


class Addresses(NamedTuple):
    variables: Mapping[str, str] = {}
    digest: int = 0
    launch_cost: float = 0


class Prerequisites:
    def __init__(self, state: Records, policy: Policy) -> None:
        self._state = state
        self.policy = policy
        self.secrets = NO_SECRETS
        # By service and `whole`: what its addresses were worked out from, and the result.
        self._cache: dict[tuple[str, bool], tuple[object, Addresses | str]] = {}

    def role_of(self, spec: Spec) -> str:
        return spec.role or self.policy.roles[0]

    def violation(self, spec: Spec, *, confined: bool = False) -> permissions.Violation | None:
        roles, allow_root, user = self.policy
        replica = permissions.ReplicaDefaults(user, roles[0], allow_root)
        return permissions.violation(self._state, replica, spec, confined=confined)

    def first_missing(self, spec: Spec) -> MissingPrerequisite | None:
        missing = MissingPrerequisite
        if self._state.namespaces and (found := self.violation(spec)):
            return missing("namespace", found.detail, way_out=found.way_out)
        if spec.role and spec.role not in self.policy.roles:
            return missing("role", f"the role {spec.role!r} is not among the leader's --roles")
        if spec.volumes and self.role_of(spec) == "*":
            return missing("role", "volumes need a role, and Mesos reserves nothing for '*'")
        if spec.resources_from == "reserved" and self.role_of(spec) == "*":
            return missing("role", "it takes only reserved resources, and '*' can have none")
        if not self.policy.allow_root and (cause := root_access(spec)):
            return missing("root", f"{cause}, and the leader runs without --allow-root")
        for name in spec.secret_names:
            if lacking := self.why_no_secret(name):
                return lacking
        for service in spec.needed if spec.needs else ():
            if isinstance(problem := self._given_to(spec, service), str):
                return missing("needs", f"it needs {service!r}, which {problem}", service)
        if spec.needs and self._has_too_many_addresses(spec):
            detail = "the services that it needs have too many addresses to hand over"
            return missing("needs", detail)
        return None

    def why_no_secret(self, name: str) -> MissingPrerequisite | None:
        """A stored secret hides the folder's file, even from a leader that cannot decrypt it."""
        if (stored := self._state.secrets.get(name)) is None:
            if name in self.secrets.in_folder:
                return None
            detail = (
                f"the secret {name!r} has not been set, and is not in the leader's --secrets-dir"
            )
            return MissingPrerequisite("secret", detail, secret=name)
        if stored.key_id in self.secrets.key_ids:
            return None
        detail = f"the leader lacks the key {stored.key_id}, which encrypts the secret {name!r}"
        return MissingPrerequisite("secret", detail, secret=name)

    def secret_revisions(self, spec: Spec) -> list[str]:
        """A word for each of the job's secrets, which changes whenever its value does."""
        revisions = []
        for name in sorted(spec.secret_names):
            stored = self._state.secrets.get(name)
            # A secret that is deleted and set again counts its versions afresh.
            revision = stored and f"{stored.version}:{stored.updated_at}"
            revisions.append(revision or str(self.secrets.changed_at_ns.get(name)))
        return revisions

    def launch_cost(self, spec: Spec) -> int:
        """That of one task, with the addresses that it is given."""
        if not spec.needs:
            return spec.launch_cost
        return spec.launch_cost + int(sum(each.launch_cost for each in self._available(spec)))

    def have_moved(self, spec: Spec, digest: int) -> bool:
        """Whether a task must restart for new addresses, which waits until those are complete."""
        followed = [self._addresses_of(service) for service in spec.followed]
        if not followed or any(isinstance(each, str) for each in followed):
            return False
        addresses = self.addresses_for(spec)
        return addresses is not None and addresses.digest != digest

    def addresses_for(self, spec: Spec) -> Addresses | None:
        """None if a needed service has none to give. The digest covers those with `restart`."""
        variables: dict[str, str] = {}
        digest = 0
        for need in spec.needs:
            service = full_name(spec.namespace, need.job)
            if isinstance(addresses := self._given_to(spec, service), str):
                return None
            variables |= addresses.variables
            digest ^= addresses.digest if need.restart else 0
        return Addresses(variables, digest)

    def needs_met(self, job: Job, spec: Spec) -> list[str]:
        """The needed services that the job has seen with all ranks ready since their last stop."""
        return [
            service
            for service in spec.needed
            if (service in job.needs_met and self._why_off(service) is None)
            or isinstance(self._addresses_of(service), Addresses)
        ]

    def why_down(self, service: str) -> str | None:
        """None if the service has a ready task."""
        is_ready = self._state.index.of_job(service).ready
        return self._why_off(service) or (None if is_ready else "has no ready task")

    def _why_off(self, service: str) -> str | None:
        if (job := self._state.jobs.get(service)) is None:
            return "does not exist"
        if job.batch:
            return "is a batch job; use `after` for those"
        if job.stopped or job.deleting:
            return "is stopped"
        return None if job.instances else "is scaled to 0"

    def _available(self, spec: Spec) -> list[Addresses]:
        found = (self._given_to(spec, service) for service in spec.needed)
        return [each for each in found if isinstance(each, Addresses)]

    def _has_too_many_addresses(self, spec: Spec) -> bool:
        given = (item for each in self._available(spec) for item in each.variables.items())
        size = sum(len(name) + len(text) + VARIABLE_BYTES for name, text in given)
        cost = self.launch_cost(spec)
        return (
            size > max(spec.spare_launch_bytes, 0)
            or cost - spec.launch_cost > MAX_ADDRESSES_COST
            or (bool(spec.gang) and spec.instances * cost > MAX_GANG_LAUNCH_COST)
        )

    def _given_to(self, spec: Spec, service: str) -> Addresses | str:
        """A job waits for all of a service's ranks only until it has once seen them all ready."""
        found, job = self._addresses_of(service), self._state.jobs.get(spec.full_name)
        if isinstance(found, str) and job and service in job.needs_met:
            return self._addresses_of(service, whole=False)
        return found

    def _addresses_of(self, name: str, *, whole: bool = True) -> Addresses | str:
        """Those of all of a service's ranks, or of its ready ones. Text says what is wrong."""
        if problem := self._why_off(name):
            self._cache.pop((name, whole), None)
            return problem
        job, index = self._state.jobs[name], self._state.index.jobs[name]
        basis = (job.created_at, job.instances, index.readiness_changes)
        if (name, whole) not in self._cache or self._cache[name, whole][0] != basis:
            self._cache[name, whole] = basis, self._collect(job, index, whole)
        return self._cache[name, whole][1]

    def _collect(self, job: Job, index: JobIndex, whole: bool) -> Addresses | str:
        if index.ready < (job.instances if whole else 1):
            return f"has {index.ready} of {job.instances} tasks ready"
        lists: dict[str, list[str]] = {}
        for number in range(job.instances) if whole else sorted(index.of_run(0).ranks):
            rank = self._state.rank(job.name, 0, number)
            if attempt := serving_task(self._state.attempts, rank) if rank else None:
                for port in attempt.ports:
                    variable = service_variable(short_name(job.name), port.name)
                    lists.setdefault(variable, []).append(address(*endpoint(attempt, port)))
            elif whole:
                return f"has no ready task for rank {number}"
        variables = {name: ",".join(addresses) for name, addresses in sorted(lists.items())}
        if any(len(text) > MAX_ADDRESSES_BYTES for text in variables.values()):
            return "has too many addresses for one variable"
        digest = zlib.crc32(repr(variables).encode())
        return Addresses(variables, digest, cost_of_texts(variables.values()))


class WatchedPrerequisites(Prerequisites):
    """The steps' own. It remembers what they were told of each service, to notice a change."""

    def __init__(self, state: Records, policy: Policy) -> None:
        super().__init__(state, policy)
        # By service: its addresses, and whether it had a ready task.
        self._last_seen: dict[str, tuple[Addresses | None, bool]] = {}

    def for_reader(self) -> Prerequisites:
        reader = Prerequisites(self._state, self.policy)
        reader.secrets, reader._cache = self.secrets, self._cache.copy()
        return reader

    def has_changed(self, service: str) -> bool:
        """If so, the caller must have the service's dependents reviewed."""
        found = self._addresses_of(service)
        seen = None if isinstance(found, str) else found, self.why_down(service) is None
        before, self._last_seen[service] = self._last_seen.get(service, (None, False)), seen
        return before != seen

    def _given_to(self, spec: Spec, service: str) -> Addresses | str:
        if isinstance(found := super()._given_to(spec, service), str):
            # So that the service's return counts as a change, even with the same addresses.
            is_up = self._last_seen.get(service, (None, False))[1] and not self.why_down(service)
            self._last_seen[service] = None, is_up
        return found


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
