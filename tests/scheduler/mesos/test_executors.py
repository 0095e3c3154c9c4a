"""What a custom executor is started with, and what each of its tasks brings."""

import pytest

from tests.scheduler.mesos.launches import ROOMY, launch, share, tasks_from, variables
from tests.scheduler.mesos.offers import RESERVED, offer, ports, scalar

SECRET = {"secrets": {"PASSWORD": "db-main"}}


def on_executor(rank, *, shared, pays=True, **spec):
    executor = {"command": ["work", "$(HASCHED_RANK)"], "shared": shared}
    made = launch(rank, {"http": 31000 + rank}, command=None, executor=executor, **spec)
    made.attempt.executor_id = "shared" if shared else made.attempt.id
    made.pays_for_executor = pays
    return made


def test_an_executor_of_one_task_is_told_all_about_it():
    [task] = tasks_from(ROOMY, on_executor(1, shared=False, data_per_rank=["a", "b"]))

    command = task.executor.command
    assert (command.arguments, task.data, task.HasField("command")) == (["work", "1"], b"b", False)
    own = {label.key.removeprefix("env:"): label.value for label in task.labels.labels}
    del own["hasched.launch"]
    assert own["PORT_HTTP"] == "31001"
    assert variables(command) == own | {"HASCHED_EXECUTOR_SHARED": "0"}


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([scalar("cpus", 8)], [scalar("cpus", 0.1)]),
        ([scalar("cpus", 8, reservations=RESERVED)], [scalar("cpus", 1, reservations=RESERVED)]),
        ([scalar("cpus", 0.1, reservations=RESERVED), scalar("cpus", 8)], [scalar("cpus", 1)]),
    ],
    ids=["unreserved", "reserved", "both"],
)
def test_a_task_that_joins_from_a_later_offer_describes_the_executor_alike(first, later):
    rest = (scalar("mem", 1024), ports((31000, 31009)))
    keys = {"shared": True, "container": {"image": "web:1", "network": "bridge"}, **SECRET}
    starting = on_executor(0, env={"B": "2", "A": "1"}, **keys)
    joining = on_executor(1, pays=False, env={"A": "1", "B": "2"}, **keys)
    joining.attempt.run, joining.services = 5, {"HASCHED_SERVICE_DB__SQL": "db:1"}

    [starter] = tasks_from(offer(*first, *rest), starting)
    [joiner] = tasks_from(offer(*later, *rest), joining)

    assert joiner.executor == starter.executor
    assert variables(joiner.executor.command)["HASCHED_EXECUTOR_SHARED"] == "1"
    assert [resource.scalar.value for resource in share(joiner, "cpus")] == [0.1]


def test_a_secret_takes_the_least_exposed_form_that_its_runtime_reads():
    command, executor, in_docker = tasks_from(
        ROOMY,
        launch(0, **SECRET),
        on_executor(1, shared=False, **SECRET),
        on_executor(2, shared=False, container={"image": "web:1"}, **SECRET),
    )

    assert variables(command.command)["PASSWORD"] == "hunter2"
    assert variables(in_docker.executor.command)["PASSWORD"] == "hunter2"
    [wrapped] = [v for v in executor.executor.command.environment.variables if v.type == v.SECRET]
    assert (wrapped.name, wrapped.secret.value.data, wrapped.value) == ("PASSWORD", b"hunter2", "")
