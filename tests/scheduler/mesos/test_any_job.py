"""Any valid job goes through the scheduler, and becomes calls that Mesos can apply to its offer."""

import copy
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hasched.ha.tasks.status import Report
from hasched.local.mesos.model.master.validation import executor_problem, task_problem
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.mesos.outgoing import Framework
from hasched.scheduler.model import inputs
from hasched.scheduler.model.effects import Accept
from hasched.scheduler.model.inputs import OperationResult
from hasched.scheduler.model.resources import thousandths
from hasched.spec.job import parse_job
from tests.scheduler.driver import Cluster, service
from tests.scheduler.mesos.launches import environment_of, translate
from tests.scheduler.mesos.offers import offer, ports, scalar
from tests.spec.strategies import job_data

MOST_RANKS = 5
VALUE = "the secret itself"

pytestmark = pytest.mark.usefixtures("any_job_is_admitted")


class Agent:
    """Keeps the books as a master does, and refuses to go below nothing."""

    def __init__(self, role, resources):
        self.role, self.free, self.executors = role, Counter(), {}
        for resource in resources:
            resource.allocation_info.role = role
        self._add(resources)

    def offer(self, number):
        resources = []
        for key, amount in (+self.free).items():
            resources.append(resource := mesos.Resource.FromString(key))
            if resource.name != "ports":
                resource.scalar.value = amount / 1000
        running = [{"value": executor_id} for executor_id in self.executors]
        offered = offer(*resources, allocation_info={"role": self.role}, executor_ids=running)
        offered.attributes.add(name="rack", type=mesos.Value.TEXT, text={"value": "a"})
        offered.id.value = f"offer-{number}"
        return read_offer(offered)

    def apply(self, operation):
        for resource in operation.reserve.resources:
            self._convert(_without(resource, "reservations"), resource)
        for resource in operation.create.volumes:
            self._convert(_without(resource, "disk"), resource)
        for resource in operation.destroy.volumes:
            self._convert(resource, _without(resource, "disk"))
        for resource in operation.unreserve.resources:
            self._convert(resource, _without(resource, "reservations"))
        for task in launched_by(operation):
            assert (
                task_problem(task, "agent", self.role, operation.HasField("launch_group")) is None
            )
            self._take(task.resources)
            if task.HasField("executor") and task.executor.executor_id.value not in self.executors:
                assert executor_problem(task.executor, "framework", self.role) is None
                self.executors[task.executor.executor_id.value] = copy.deepcopy(task.executor)
                self._take(task.executor.resources)

    def end_task(self, task):
        self._add(task.resources)

    def end_executor(self, executor_id):
        if executor := self.executors.pop(executor_id, None):
            self._add(executor.resources)

    def _convert(self, before, after):
        self._take([before])
        self._add([after])

    def _add(self, resources):
        self.free.update(_amounts(resources))

    def _take(self, resources):
        self.free.subtract(_amounts(resources))
        assert not -self.free


def launched_by(operation):
    """As the master does, it gives each task of a group its executor."""
    group = operation.launch_group
    for task in group.task_group.tasks:
        task.executor.CopyFrom(group.executor)
    return [*operation.launch.task_infos, *group.task_group.tasks]


def _without(resource, field):
    rest = copy.deepcopy(resource)
    rest.ClearField(field)
    return rest


def _amounts(resources):
    amounts = Counter()
    for resource in resources:
        for port in (p for s in resource.ranges.range for p in range(s.begin, s.end + 1)):
            one = _without(resource, "ranges")
            one.ranges.range.add(begin=port, end=port)
            amounts[one.SerializeToString()] += 1
        if resource.HasField("scalar"):
            key = _without(resource, "scalar").SerializeToString()
            amounts[key] += thousandths(resource.scalar.value)
    return amounts


def totals(resources):
    amounts = Counter()
    for resource in resources:
        amounts[resource.name] += thousandths(resource.scalar.value)
    return +amounts


def wanted(amounts):
    return Counter({name: thousandths(amount) for name, amount in amounts.items()})


def just_enough(job, role, reserved_tenths, ranks):
    """Not a thousandth to spare, and part of it reserved for the role unless volumes need it."""
    needs = wanted(job.task_resources) + wanted(job.init_resources)
    needs += Counter(disk=sum(thousandths(v.size) for v in job.volumes))
    needs = Counter({name: amount * ranks for name, amount in needs.items()})
    if job.executor:
        for _ in range(1 if job.executor.shared else ranks):
            needs += wanted(job.executor.resources)
    for_role = [{"type": "DYNAMIC", "role": role}]
    resources = []
    for name, amount in needs.items():
        reserved = 0 if job.volumes else amount * reserved_tenths // 10
        resources.append(scalar(name, (amount - reserved) / 1000))
        resources.append(scalar(name, reserved / 1000, reservations=for_role))
    fixed = set(filter(None, job.ports.values()))
    numbers = fixed | set(range(31000, 31000 + len(job.ports) * ranks))
    return [*resources, ports(*((number, number) for number in numbers))]


def placeable(data):
    """All its ranks fit one agent, and wait for no clock or other run."""
    data = {key: data[key] for key in data.keys() - {"constraints", "schedule", "after"}}
    data.pop("parallelism", None)
    job = parse_job(data)
    most = 1 if any(job.ports.values()) else MOST_RANKS
    if job.instances > most:
        data.pop("data_per_rank", None)
        data |= {"instances": most, **({"gang": True} if job.gang else {})}
    return parse_job(data)


@pytest.mark.slow
@settings(max_examples=200, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(job_data().map(placeable), st.integers(0, 10))
def test_every_rank_gets_a_whole_task_out_of_an_offer_with_nothing_to_spare(job, reserved_tenths):
    role = job.role or "hasched"
    cluster = Cluster(roles=("hasched", "public", "shop/web"), compare_each_step=False)
    for need in job.needs:
        cluster.apply(service(need.job, ports=["sql"]))
        cluster.report(Report.RUNNING, *cluster.offer("other", ports=[(1, 1)]))
    secrets = dict.fromkeys(job.secrets.values(), VALUE)
    cluster.feed(inputs.SecretsListed(frozenset(secrets)))
    cluster.apply(job)
    cluster.calls.clear()
    agent, tasks = Agent(role, just_enough(job, role, reserved_tenths, job.instances)), []

    for number in range(2):  # the first offer may go on making volumes
        cluster.feed(agent.offer(number))
        for built in translate(cluster.take(Accept), Framework("someone"), "framework", secrets):
            for operation in Call.FromString(built.SerializeToString()).accept.operations:
                agent.apply(operation)
                tasks += operation.launch.task_infos
                if operation.HasField("id"):
                    cluster.feed(
                        inputs.OperationUpdate(operation.id.value, "agent", OperationResult.DONE)
                    )

    assert len(tasks) == job.instances
    disks = Counter(disk=sum(thousandths(volume.size) for volume in job.volumes))
    for task in tasks:
        assert totals(task.resources) == wanted(job.resources) + disks
        owner = task.executor if job.executor else task
        assert owner.HasField("container") == bool(job.container)
        assert task.HasField("health_check") == bool(job.health)
        variables = environment_of(owner).keys()
        assert variables >= job.env.keys() | (set() if job.has_env_file else job.secrets.keys())
        if job.executor:
            assert totals(task.executor.resources) == wanted(job.executor.resources)
            assert task.executor == agent.executors[task.executor.executor_id.value]
        owner.command.ClearField("environment")
        assert VALUE.encode() not in task.SerializeToString()
