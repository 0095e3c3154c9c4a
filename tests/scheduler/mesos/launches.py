"""Launches as the scheduler would decide them, and what they become."""

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.mesos.outgoing import Framework, Translator
from hasched.scheduler.model import effects
from hasched.server.downloads import Downloads
from hasched.spec.job import parse_job
from tests.scheduler.mesos.offers import offer, ports, scalar

FRAMEWORK = Framework("someone")
ROOMY = offer(scalar("cpus", 8), scalar("mem", 8192), ports((31000, 31009)))
SECRETS = {"db-main": "hunter2"}


def launch(rank=0, assigned=None, **spec):
    job = parse_job({"name": "render", "kind": "batch", "command": "true", **spec})
    attempt = Attempt(
        id=f"task-{rank}",
        job=job.name,
        run=4,
        rank=rank,
        number=2,
        agent_id="agent",
        host="node-1",
        ports=[{"name": name, "number": number} for name, number in (assigned or {}).items()],
    )
    return effects.Launch(attempt, job, size=10)


def translate(decided, framework, framework_id, secrets, downloads=None):
    """The calls for Mesos, in the two passes that a step makes."""
    translator = Translator(framework, (downloads or Downloads("http://replica")).offer)
    translator.begin(secrets)
    for accept in (call for call in decided if isinstance(call, effects.Accept)):
        for action in (*accept.operations, *accept.launches):
            translator.prepare(accept.offer, action)
    return [translator.finish(call, framework_id) for call in decided]


def operations_on(offered, launches, orders, framework=FRAMEWORK):
    accept = effects.Accept(read_offer(offered), launches, orders)
    [call] = translate([accept], framework, "framework", SECRETS)
    assert call.IsInitialized()
    assert list(call.accept.offer_ids) == [offered.id]
    return list(call.accept.operations)


def tasks_from(offered, *launches):
    [operation] = operations_on(offered, list(launches), [])
    return list(operation.launch.task_infos)


def share(task, name):
    return [resource for resource in task.resources if resource.name == name]


def variables(command):
    return {variable.name: variable.value for variable in command.environment.variables}


def environment_of(owner):
    """All that a task or an executor is given, in its command or through Docker's parameters."""
    passed = (each.value for each in owner.container.docker.parameters if each.key == "env")
    return variables(owner.command) | dict(pair.split("=", 1) for pair in passed)
