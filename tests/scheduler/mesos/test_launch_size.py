"""Launches near the size that Mesos can pass to a process."""

import pytest

from hasched.errors import InvalidJob
from hasched.local.mesos.server.tasks.sandbox import exceeds_one_argument
from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job, parse_job
from hasched.spec.sections.base import STORED
from tests.scheduler.mesos.launches import ROOMY, launch, tasks_from, variables

JOB = {"name": "big", "kind": "batch", "command": "true"}
IMAGE = {"image": "web:1"}


def member_of_gang(host):
    member = launch(0, {"mpi": 31000}, ports=["mpi"], gang=True, instances=1000)
    ports = [{"name": "mpi", "number": 31000}]
    member.gang = [Attempt(id=str(n), host=host.format(n), ports=ports) for n in range(1000)]
    [task] = tasks_from(ROOMY, member)
    assert not exceeds_one_argument(task.command, variables(task.command))
    return task.command


def test_a_gang_of_a_thousand_gets_all_its_addresses():
    command = member_of_gang("ip-10-20-30-{:03}.eu-central-1.compute.internal")
    given = dict(word.split("=", 1) for word in command.arguments if word.startswith("HASCHED_"))
    assert [len(given[name].split(",")) for name in ("HASCHED_HOSTS", "HASCHED_PEERS")] == [
        1000
    ] * 2


def test_a_launch_that_turns_out_too_large_says_so():
    assert "and Mesos can pass" in member_of_gang("x" * 100 + "{}").value


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": {"A": "x" * 65_000, "B": "x" * 65_000}}, "more than Mesos can pass"),
        ({"env": {"A": '"' * 65_000}}, "more than Mesos can pass"),
        ({"env": {"A": "x" * 65_000}, "command": ["echo", "$(A)"]}, "more than Mesos can pass"),
        ({"env": {"A": "x" * 65_000}, "container": IMAGE | {"runtime": "mesos"}}, "more than"),
        ({"container": IMAGE, "resources": {"gpus": 1}}, "no GPU to a docker container"),
        (
            {
                "kind": "service",
                "container": IMAGE,
                "user": "1001",
                "volumes": [{"path": "data", "size": 1}],
            },
            "to a user by name",
        ),
    ],
    ids=["env", "escapes", "expansion", "image", "gpus", "volumes"],
)
def test_what_mesos_cannot_do_is_refused_but_a_stored_job_still_loads(keys, cause):
    with pytest.raises(InvalidJob, match=cause):
        parse_job(JOB | keys)
    assert Job.model_validate(JOB | keys, context=STORED).name == "big"


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "x" * 120 * 1024},
        {"env": {"A": "x" * 120 * 1024}},
        {"env": {f"NAME_{number}": "x" * 105 for number in range(1000)}},
    ],
    ids=["command", "value", "many"],
)
def test_the_largest_jobs_that_are_accepted_can_start(keys):
    [task] = tasks_from(ROOMY, launch(**keys))
    assert task.command.arguments
    assert not exceeds_one_argument(task.command, variables(task.command))
