"""Gives each of Marathon's instances a rank, with the records that a launch would have left.

Adopting never leads to a kill or to a second task: what would is a `Problem`. The first leader
asks Mesos about every task, as any leader does, and so learns of those that have ended since.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hasched.ha.log.layout import Identity
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, UNREACHABLE
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Attribute, Cluster, Job, Migration, Rank
from hasched.scheduler.commands.stored_format import FORMAT_2
from hasched.scheduler.event_recorder import EventRecorder
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.migration import reservations
from hasched.scheduler.migration.listing import Agent, Problem, Refusal, Task
from hasched.scheduler.model import marathon_ids, requests
from hasched.scheduler.model.endpoints import set_address
from hasched.scheduler.model.groups import counted_attributes
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import State
from hasched.scheduler.scheduler import Scheduler
from hasched.spec.job import Job as Spec

_STATES = {
    mesos.TASK_STAGING: LAUNCHING,
    mesos.TASK_STARTING: LAUNCHING,
    mesos.TASK_RUNNING: RUNNING,
    mesos.TASK_KILLING: RUNNING,
    mesos.TASK_UNREACHABLE: UNREACHABLE,
}
_HEALTH = {True: Attempt.PASSING, False: Attempt.FAILING, None: Attempt.AWAITED}


@dataclass
class _Instance:
    tasks: list[tuple[str, Task]] = field(default_factory=list)  # each with its container's name
    reserved: list[reservations.Reservation] = field(default_factory=list)

    @property
    def is_wanted(self) -> bool:
        """Marathon is killing the others, or may have replaced them."""
        leaving = (mesos.TASK_KILLING, mesos.TASK_UNREACHABLE)
        return any(task.state not in leaving for _, task in self.tasks)

    @property
    def order(self) -> tuple[bool, bool, bool]:
        """The ranks past the job's size go to those that can best be spared."""
        return not self.is_wanted, not any(each.disks for each in self.reserved), not self.tasks


def new_records(
    migration: Migration,
    commands: Iterable[requests.Command],
    now: float,
    policy: Policy | None = None,
) -> State:
    """The records once the commands are carried out. Raises a command's refusal."""
    state, migration = State(), edit(migration)
    migration.at = now
    state.put_cluster(Cluster(format=FORMAT_2, migration=migration))
    policy = policy or Policy(tuple(migration.roles), allow_root=True)
    scheduler = Scheduler(state, Identity("", migration.framework_id), 0, Limits(), policy)
    for command in commands:
        scheduler.carry_out(now, command)
    _commit(state, now)
    return state


def adopt(
    state: State,
    jobs: Mapping[str, str],
    tasks: Iterable[Task],
    agents: Sequence[Agent],
    now: float,
) -> list[Problem]:
    """`jobs` has each app's or pod's job. After any problem, `state` must not be stored."""
    problems: list[Problem] = []
    found: dict[str, dict[str, _Instance]] = {app_id: defaultdict(_Instance) for app_id in jobs}

    def instance_of(what: str, name: str) -> tuple[_Instance, str]:
        if (parsed := marathon_ids.parse(name)) and parsed.app_id in found:
            return found[parsed.app_id][parsed.instance], parsed.container
        app_id = parsed.app_id if parsed else ""
        problems.append(Problem(app_id, f"the {what} {name} belongs to no app that carries over"))
        return _Instance(), ""

    for task in sorted((task for task in tasks if task.state in _STATES), key=lambda t: t.id):
        instance, container = instance_of("task", task.id)
        instance.tasks.append((container, task))
    for reservation in reservations.find(agents, state.cluster.migration.framework_id):
        instance_of("reservation", reservation.label)[0].reserved.append(reservation)
    by_id = {agent.id: agent for agent in agents}
    for app_id, instances in found.items():
        try:
            _Service(state, state.jobs[jobs[app_id]], by_id, now).adopt(list(instances.values()))
        except Refusal as refusal:
            problems.append(Problem(app_id, str(refusal)))
    _commit(state, now)
    return problems


def _commit(state: State, now: float) -> None:
    EventRecorder(state, Limits(), epoch=0).record_step(now)
    state.mark_committed()


class _Service:
    def __init__(self, state: State, job: Job, agents: Mapping[str, Agent], now: float) -> None:
        self._state = state
        self._job = edit(job)
        self._spec: Spec = state.spec(job.name, job.version)
        self._agents = agents
        self._now = now

    def adopt(self, instances: list[_Instance]) -> None:
        state, job = self._state, self._job
        if (wanted := sum(instance.is_wanted for instance in instances)) > job.instances:
            raise Refusal(
                f"it has {wanted} live instances and asks for {job.instances}, so some would be "
                "killed; let Marathon finish scaling it"
            )
        for number, instance in enumerate(sorted(instances, key=lambda each: each.order)):
            attempt = self._attempt(number, instance.tasks) if instance.tasks else None
            self._add_volume(number, instance.reserved, attempt)
            if attempt:
                state.attempts.put(attempt.id, attempt)
                state.put_rank(Rank(job=job.name, index=number, holder=attempt.id, attempts=1))
        job.most_placed = wanted
        if wanted:  # Marathon has rolled it out, after the apps that it needs
            job.rollout.stable_version, job.rollout.progress_at = job.version, 0
            job.needs_met[:] = self._spec.needed
        state.put_job(job)

    def _attempt(self, rank: int, tasks: list[tuple[str, Task]]) -> Attempt:
        spec, by_name = self._spec, dict(tasks)
        sidecars = [
            (each, by_name.pop(each.name)) for each in spec.sidecars if each.name in by_name
        ]
        if len(by_name) != 1 or len(sidecars) + 1 != len(tasks):
            lacks = "several tasks for one container" if by_name else "no main container running"
            raise Refusal(f"the instance of {tasks[0][1].id} has {lacks}; kill it in Marathon")
        [main] = by_name.values()
        attempt = self._record(main, has_check=bool(spec.health))
        agent = self._agents.get(main.agent_id) or Agent(main.agent_id, main.agent_id)
        attempt.rank, attempt.host, attempt.agent_url = rank, agent.host, agent.url
        attempt.restarts, attempt.preemptible = self._job.restarts, spec.preemptible
        attempt.attributes.extend(self._attributes(agent))
        attempt.foreign.executor_id = main.executor_id
        attempt.foreign.leader_checks = bool(spec.health) and not main.has_mesos_check
        if spec.ready:
            # To Marathon, a task is ready once its deployment is over.
            attempt.readiness = Attempt.PASSING if attempt.started_at else Attempt.AWAITED
        ports = [*main.ports, *(port for _, task in sidecars for port in task.ports)]
        if main.address and not ports:
            ports = [0] * len(spec.ports)
        if len(ports) != len(spec.ports) and attempt.state != UNREACHABLE:
            raise Refusal(
                f"the task {main.id} has {len(ports)} ports, and its definition {len(spec.ports)}; "
                "restart it in Marathon"
            )
        for name, number in zip(spec.ports, ports, strict=False):
            attempt.ports.add(name=name, number=number)
        if main.address:
            set_address(attempt, spec, main.address)
        for sidecar, task in sidecars:
            member = self._record(task, has_check=bool(sidecar.health) and task.has_mesos_check)
            member.member = sidecar.name
            attempt.members.append(member)
        return attempt

    def _record(self, task: Task, *, has_check: bool) -> Attempt:
        job, state, since = self._job, _STATES[task.state], task.started_at or self._now
        record = Attempt(id=task.id, job=job.name, number=1, version=job.version, state=state)
        record.agent_id, record.launched_at = task.agent_id, since
        record.adopted = record.may_have_started = True
        if state != LAUNCHING:
            record.started_at = since
        if has_check:
            record.health = _HEALTH[task.healthy if record.started_at else None]
        if state == UNREACHABLE:
            record.reason, record.unreachable_at = records.AGENT_UNREACHABLE, self._now
        if task.state == mesos.TASK_KILLING:
            record.stop_reason, record.killing_at = records.KILL_REQUESTED, self._now
        return record

    def _add_volume(
        self, rank: int, reserved: list[reservations.Reservation], attempt: Attempt | None
    ) -> None:
        spec = self._spec
        if attempt and spec.volumes and not any(each.disks for each in reserved):
            raise Refusal(f"no agent shows the volumes of {attempt.id}; wait until its agent is up")
        if len(reserved) > 1:
            raise Refusal(f"several agents have a reservation for {reserved[0].label}")
        for reservation in reserved:
            role = spec.role or self._state.cluster.migration.roles[0]
            if reservation.role != role:
                raise Refusal(
                    f"{reservation.label} is reserved for the role {reservation.role!r}, and the "
                    f"job would have {role!r}"
                )
            volume = reservations.as_volume(reservation, spec, self._now)
            volume.rank = rank
            volume.attributes.extend(self._attributes(reservation.agent))
            if attempt:
                attempt.volume_id = volume.id
                del volume.ports[:]
                for port in (port for port in attempt.ports if port.number):
                    is_labelled = port.number in reservation.ports
                    volume.ports.add(name=port.name, number=port.number, labelled=is_labelled)
            self._state.volumes.put(volume.id, volume)

    def _attributes(self, agent: Agent) -> list[Attribute]:
        values = {**agent.attributes, "hostname": agent.host}
        return [Attribute(name=n, value=values.get(n, "")) for n in counted_attributes(self._spec)]
