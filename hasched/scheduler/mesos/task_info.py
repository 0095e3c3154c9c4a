"""Builds the TaskInfo of each launch."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.prerequisites import address
from hasched.scheduler.mesos.container_info import map_ports
from hasched.scheduler.mesos.downloads import (
    Download,
    OfferDownload,
    UnusableSecret,
    add_downloads,
    downloads_of,
    refuse_downloads,
)
from hasched.scheduler.mesos.process import (
    Users,
    describe_executor,
    describe_task,
    fail_at_once,
    in_workdir,
)
from hasched.scheduler.model.effects import Launch
from hasched.scheduler.model.endpoints import port_inside
from hasched.scheduler.model.params import ParamValue
from hasched.spec.job import Job as Spec
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.privileges import root_access
from hasched.spec.sections.executor import Executor
from hasched.spec.sections.limits import Limits
from hasched.spec.sections.rollout import Health
from hasched.spec.values import port_variable

# On top of its tasks' `stop_grace`, for an executor to report their ends.
EXECUTOR_EXIT_S = 2.0
# The leader stops a task that is overdue or unhealthy, since only it knows the present
# `stop_grace`. Mesos does so this much later, in case no replica leads.
FALLBACK_AFTER_S = 5.0
# What tells a stray's version. Tasks outlive releases, so it can never change.
LAUNCH_LABEL = "hasched.launch"
# Only short ones: a list of addresses, repeated, could make a launch of any size.
_OWN_REFERENCE = re.compile(r"\$\((PORT_\w+|HASCHED_(?:HOST|RANK|TASK_ID))\)", re.ASCII)


@dataclass(slots=True)
class TaskBuilder:
    """Describes the launches of one step, apart from their resources."""

    users: Users
    secrets: Mapping[str, str] = field(repr=False)
    offer_download: OfferDownload = refuse_downloads
    # By the id() of a spec, so that its tasks share one copy.
    _downloads: dict[int, list[Download]] = field(default_factory=dict, repr=False)
    _gangs: dict[str, dict[str, str]] = field(default_factory=dict)  # by the task ID of rank 0
    _executors: dict[str, mesos.ExecutorInfo] = field(default_factory=dict, repr=False)

    def describe(self, launch: Launch) -> mesos.TaskInfo:
        task, attempt, spec = mesos.TaskInfo(), launch.attempt, launch.spec
        task.name, task.task_id.value, task.agent_id.value = (
            attempt.job,
            attempt.id,
            attempt.agent_id,
        )
        for key, value in spec.labels.items():
            task.labels.labels.add(key=key, value=value)
        launched_with = f"{spec.launch_digest}-{attempt.needs_digest}"
        task.labels.labels.add(key=LAUNCH_LABEL, value=launched_with)
        variables = self.variables_of(launch)
        if spec.executor:
            self._describe_executor(task.executor, launch, spec.executor, variables)
            for name, value in variables.items():
                task.labels.labels.add(key=f"env:{name}", value=value)
            if data := spec.data_for(attempt.rank):
                task.data = data
        else:
            if spec.health:
                describe_check(task.health_check, spec.health, launch)
            _describe_ready_command(task, spec)
            if not spec.members:  # `task_group.py` describes the process of such a task
                environment = environment_of(spec.env, variables)
                describe_task(task, spec, environment, self.secrets, self._users_for(spec))
                self._add_downloads(task, launch)
        if attempt.ports:
            _publish_ports(task, launch)
        set_limits(task, spec.limits)
        task.kill_policy.grace_period.nanoseconds = round(spec.kill_grace * 1e9)
        if spec.timeout is not None:
            # Mesos gives no grace at this time. A KILL cancels it.
            limit_s = spec.timeout + spec.stop_grace + FALLBACK_AFTER_S
            task.max_completion_time.nanoseconds = round(limit_s * 1e9)
        return task

    def _users_for(self, spec: Spec) -> Users:
        """Outside `default`, a job gets root only by a key, which its namespace can refuse."""
        if self.users.allow_root and spec.namespace != DEFAULT_NAMESPACE and not root_access(spec):
            return self.users._replace(allow_root=False)
        return self.users

    def variables_of(self, launch: Launch) -> dict[str, str]:
        """Those that the scheduler gives to a task."""
        attempt = launch.attempt
        variables = {
            **launch.params,
            **_job_variables(launch.spec),
            "HASCHED_RUN": str(attempt.run),
            "HASCHED_RANK": str(attempt.rank),
            "HASCHED_SIZE": str(launch.size),
            "HASCHED_ATTEMPT": str(attempt.number),
            "HASCHED_TASK_ID": attempt.id,
            "HASCHED_HOST": attempt.host,
            **launch.services,
        }
        container = launch.spec.container
        is_private = container and container.gives_address and not container.publish
        for port in attempt.ports:
            number = port_inside(launch.spec, port).number if is_private else port.number
            variables[port_variable(port.name)] = str(number)
        if launch.scheduled_at:
            time = datetime.fromtimestamp(launch.scheduled_at, UTC)
            variables["HASCHED_SCHEDULED_AT"] = time.isoformat().replace("+00:00", "Z")
            date = time.astimezone(launch.timezone).date()
            variables["HASCHED_SCHEDULED_DATE"] = date.isoformat()
            variables["HASCHED_TIMEZONE"] = str(launch.timezone)
        if launch.gang:
            variables |= self._gang_variables(launch.gang)
        return variables

    def _gang_variables(self, members: Sequence[Attempt]) -> dict[str, str]:
        if (variables := self._gangs.get(members[0].id)) is None:
            variables = {"HASCHED_HOSTS": ",".join(member.host for member in members)}
            if members[0].ports:
                peers = (address(member.host, member.ports[0].number) for member in members)
                variables["HASCHED_PEERS"] = ",".join(peers)
            self._gangs[members[0].id] = variables
        return variables

    def _describe_executor(
        self, info: mesos.ExecutorInfo, launch: Launch, executor: Executor, own: dict[str, str]
    ) -> None:
        """Mesos refuses a task that describes a running executor in any other way."""
        attempt, spec = launch.attempt, launch.spec
        if described := self._executors.get(attempt.executor_id):
            info.CopyFrom(described)
            return
        self._executors[attempt.executor_id] = info
        info.type, info.name, info.executor_id.value = info.CUSTOM, attempt.job, attempt.executor_id
        info.shutdown_grace_period.nanoseconds = round((spec.stop_grace + EXECUTOR_EXIT_S) * 1e9)
        env = dict(sorted(spec.env.items()))  # as another leader will read it from the store
        variables = environment_of(env, _job_variables(spec) if executor.shared else own)
        variables["HASCHED_EXECUTOR_SHARED"] = "1" if executor.shared else "0"
        describe_executor(
            info, spec, executor.command, variables, self.secrets, self._users_for(spec)
        )
        self._add_downloads(info, launch)

    def _add_downloads(self, owner: mesos.TaskInfo | mesos.ExecutorInfo, launch: Launch) -> None:
        if not (spec := launch.spec).has_downloads:
            return
        try:
            if id(spec) not in self._downloads:
                self._downloads[id(spec)] = list(downloads_of(spec, self.secrets))
        except UnusableSecret as problem:
            fail_at_once(owner, str(problem))
        else:
            downloads = self._downloads[id(spec)]
            add_downloads(owner.command, launch.attempt, downloads, self.offer_download)


def _job_variables(spec: Spec) -> dict[str, str]:
    """A running shared executor must be described as before, so `default` is left unsaid."""
    if spec.namespace == DEFAULT_NAMESPACE:
        return {"HASCHED_JOB": spec.name}
    return {"HASCHED_JOB": spec.name, "HASCHED_NAMESPACE": spec.namespace}


def environment_of(env: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """A job's `env` with what the scheduler gives. An entrypoint has no shell to rename those."""
    if not env:
        return dict(given)
    expanded = {
        name: _OWN_REFERENCE.sub(lambda found: given.get(found[1], found[0]), value)
        for name, value in env.items()
    }
    inherited = {name for name in env if isinstance(given.get(name), ParamValue)}
    return {**expanded, **{name: v for name, v in given.items() if name not in inherited}}


def _publish_ports(task: mesos.TaskInfo, launch: Launch) -> None:
    attempt, spec = launch.attempt, launch.spec
    task.discovery.visibility = mesos.DiscoveryInfo.FRAMEWORK
    task.discovery.name = attempt.job
    # Mesos's readers join these ports to the address in the task's status.
    has_address = spec.container and spec.container.gives_address
    for port in attempt.ports:
        number = port_inside(spec, port).number if has_address else port.number
        labels = spec.discovery[port.name].labels if port.name in spec.discovery else {}
        for protocol in spec.protocol_of(port.name).split("+"):
            shown = task.discovery.ports.ports.add(name=port.name, number=number, protocol=protocol)
            for key, value in labels.items():
                shown.labels.labels.add(key=key, value=value)
    owner = task.executor if spec.executor else task
    is_mapped = spec.container and spec.container.maps_ports and owner.HasField("container")
    if is_mapped and not (spec.executor and spec.executor.shared):
        map_ports(owner.container, spec, attempt.ports)


def set_limits(task: mesos.TaskInfo, limits: Limits | None) -> None:
    for name, amount in limits.amounts.items() if limits else ():
        task.limits[name].value = amount


def _describe_ready_command(task: mesos.TaskInfo, spec: Spec) -> None:
    """The leader makes the other kinds of `ready` check itself."""
    if (ready := spec.ready) and ready.command:
        check = task.check
        check.type, check.delay_seconds = check.COMMAND, 0
        check.interval_seconds, check.timeout_seconds = ready.interval, ready.timeout
        check.command.command.value = in_workdir(ready.command, spec)


def describe_check(check: mesos.HealthCheck, health: Health, launch: Launch) -> None:
    check.delay_seconds, check.grace_period_seconds = 0, health.grace
    check.interval_seconds, check.timeout_seconds = health.interval, health.timeout
    check.consecutive_failures = health.failures + math.ceil(FALLBACK_AFTER_S / health.interval)
    if health.command:
        # It inherits the task's variables, from the executor or from the docker container.
        check.type, check.command.value = check.COMMAND, in_workdir(health.command, launch.spec)
        return
    if not isinstance(number := health.port, int):
        port = next(port for port in launch.attempt.ports if port.name == health.port)
        # Mesos connects from inside the container's network.
        number = port_inside(launch.spec, port).number
    if health.path:
        check.type, check.http.port, check.http.path = check.HTTP, number, health.path
        if health.https:
            check.http.scheme = "https"
    else:
        check.type, check.tcp.port = check.TCP, number
