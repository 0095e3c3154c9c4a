"""Launches and reserves as Marathon does, and lists the result as a migration would."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hasched.local.mesos.model.master.master import Master
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.migration import Agent, Migration, Task

ROLE, PRINCIPAL = "marathon", "marathon-principal"
FIRST_PORT = 31000
VOLUME_MIB = 10
# Each form of a task's ID, and the label of its reservation.
FORMS = {
    "{app}.{uuid}": "{app}.{uuid}",
    "{app}_{uuid}": "{app}_{uuid}",
    "{app}.{uuid}.2": "{app}.{uuid}",
    "{app}.marathon-{uuid}._app": "{app}.marathon-{uuid}",
    "{app}.instance-{uuid}._app.1": "{app}.instance-{uuid}",
}
POD_FORM = "{app}.instance-{uuid}.{container}.1"

_Capability = mesos.FrameworkInfo.Capability
_Operation = mesos.Offer.Operation


@dataclass
class Instance:
    app_id: str
    number: int  # which sets its UUID and its port
    form: str = "{app}.instance-{uuid}._app.1"
    env: Mapping[str, str] = field(default_factory=dict)
    volume: str = ""  # its path
    containers: Sequence[str] = ()  # of a pod, the main one first
    has_mesos_check: bool = False
    is_idle: bool = False  # it has a reservation and no task

    @property
    def task_ids(self) -> list[str]:
        forms = [POD_FORM.replace("{container}", name) for name in self.containers] or [self.form]
        return [] if self.is_idle else list(map(self.fill_in, forms))

    @property
    def label(self) -> str:
        return self.fill_in(FORMS[self.form])

    @property
    def executor_id(self) -> str:
        return self.fill_in("instance-{app}.{uuid}") if self.containers else ""

    @property
    def port(self) -> int:
        return FIRST_PORT + self.number

    def fill_in(self, form: str) -> str:
        uuid = f"{self.number:08x}-aaaa-11e9-8123-024212345678"
        return form.format(app=self.app_id[1:].replace("/", "_"), uuid=uuid)


def migration(framework_id: str) -> Migration:
    return Migration(framework_id=framework_id, name="marathon", principal=PRINCIPAL, roles=[ROLE])


def subscribe_call(framework_id: str) -> Call:
    call = Call(type=Call.SUBSCRIBE, framework_id=mesos.FrameworkID(value=framework_id))
    info = call.subscribe.framework_info
    info.id.value, info.user, info.name, info.principal = (
        framework_id,
        "root",
        "marathon",
        PRINCIPAL,
    )
    info.checkpoint, info.failover_timeout, info.roles[:] = True, 7 * 24 * 3600, [ROLE]
    info.capabilities.add(type=_Capability.PARTITION_AWARE)
    info.capabilities.add(type=_Capability.MULTI_ROLE)
    info.capabilities.add(type=_Capability.RESERVATION_REFINEMENT)
    return call


def accept_call(offer: mesos.Offer, instances: Sequence[Instance]) -> Call:
    call = Call(type=Call.ACCEPT, framework_id=offer.framework_id)
    call.accept.offer_ids.append(offer.id)
    for instance in instances:
        call.accept.operations.extend(_operations(offer, instance))
    return call


def acknowledge_call(framework_id: str, status: mesos.TaskStatus) -> Call:
    seen = Call.Acknowledge(agent_id=status.agent_id, task_id=status.task_id, uuid=status.uuid)
    sender = mesos.FrameworkID(value=framework_id)
    return Call(type=Call.ACKNOWLEDGE, framework_id=sender, acknowledge=seen)


def listed(master: Master, instances: Sequence[Instance]) -> tuple[list[Task], list[Agent]]:
    by_id = {task_id: instance for instance in instances for task_id in instance.task_ids}
    tasks, agents = [], []
    for agent_id, agent in master.cluster.agents.items():
        agents.append(Agent(agent_id, agent.info.hostname, resources=agent.reserved.to_proto()))
        for task in agent.tasks.values():
            instance = by_id[task.id]
            tasks.append(
                Task(
                    task.id,
                    agent_id,
                    task.state,
                    [instance.port] if task.id == instance.task_ids[0] else [],
                    has_mesos_check=instance.has_mesos_check,
                    executor_id=instance.executor_id,
                )
            )
    return tasks, agents


def _operations(offer: mesos.Offer, instance: Instance) -> Iterator[mesos.Offer.Operation]:
    def resource(name: str, amount: float = 0) -> mesos.Resource:
        made = mesos.Resource(name=name, allocation_info=offer.allocation_info)
        if name == "ports":
            made.type = mesos.Value.RANGES
            made.ranges.range.add(begin=instance.port, end=instance.port)
        else:
            made.type, made.scalar.value = mesos.Value.SCALAR, amount
        if instance.volume:
            reservation = made.reservations.add(role=ROLE, principal=PRINCIPAL)
            reservation.type = reservation.DYNAMIC
            reservation.labels.labels.add(
                key="marathon_framework_id", value=offer.framework_id.value
            )
            reservation.labels.labels.add(key="marathon_task_id", value=instance.label)
        return made

    shares = [[resource("cpus", 0.1), resource("mem", 32)] for _ in instance.containers or "1"]
    shares[0].append(resource("ports"))
    own = [resource("cpus", 0.1), resource("mem", 32), resource("disk", 10)]
    own = own if instance.containers else []
    if instance.volume:
        disk = resource("disk", VOLUME_MIB)
        everything = [disk, *own, *(each for share in shares for each in share)]
        yield _Operation(type=_Operation.RESERVE, reserve=_Operation.Reserve(resources=everything))
        disk.disk.persistence.id = instance.fill_in(f"{{app}}#{instance.volume}#{{uuid}}")
        disk.disk.persistence.principal = PRINCIPAL
        disk.disk.volume.container_path, disk.disk.volume.mode = instance.volume, mesos.Volume.RW
        yield _Operation(type=_Operation.CREATE, create=_Operation.Create(volumes=[disk]))
        (own or shares[0]).append(disk)
    pairs = zip(instance.task_ids, shares, strict=False)
    tasks = [_task(offer, instance, task_id, share) for task_id, share in pairs]
    if tasks and instance.containers:
        launch = _Operation(type=_Operation.LAUNCH_GROUP)
        executor = launch.launch_group.executor
        executor.type, executor.executor_id.value = executor.DEFAULT, instance.executor_id
        executor.framework_id.CopyFrom(offer.framework_id)
        executor.resources.extend(own)
        launch.launch_group.task_group.tasks.extend(tasks)
        yield launch
    elif tasks:
        yield _Operation(type=_Operation.LAUNCH, launch=_Operation.Launch(task_infos=tasks))


def _task(
    offer: mesos.Offer, instance: Instance, task_id: str, resources: list[mesos.Resource]
) -> mesos.TaskInfo:
    task = mesos.TaskInfo(name=instance.app_id, agent_id=offer.agent_id, resources=resources)
    task.task_id.value, task.command.value = task_id, "serve"
    # Simulated tasks know themselves by hasched's variables.
    own = {"HASCHED_TASK_ID": task_id, "HASCHED_RUN": "0", "HASCHED_RANK": "0"}
    own |= {"HASCHED_ATTEMPT": "1", "PORT_MAIN": str(instance.port)}
    for name, value in {**own, **instance.env}.items():
        task.command.environment.variables.add(name=name, value=value)
    if instance.has_mesos_check:
        check = task.health_check
        check.type, check.tcp.port = check.TCP, instance.port
        check.delay_seconds, check.interval_seconds = 0, 1
    return task
