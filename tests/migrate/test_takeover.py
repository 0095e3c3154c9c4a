"""A whole takeover, with real processes: under requests, and with the command killed at each step.

HASCHED_TEST_MIGRATE_APPS sets the number of apps, which then have four instances each.
HASCHED_TEST_MESOS_BIN gives real Mesos.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from hasched import Client
from hasched.local.cluster import Replica
from hasched.local.mesos_cluster import local_mesos
from hasched.local.ports import lease_free_port
from hasched.local.processes import wait_for
from hasched.web import direct_session
from tests.migrate.marathon import FORMS, Marathon, app, pod
from tests.migrate.traffic import Traffic, ask, serving

APPS = int(os.environ.get("HASCHED_TEST_MIGRATE_APPS", "8"))
INSTANCES = 4 if "HASCHED_TEST_MIGRATE_APPS" in os.environ else 2
# Each app's form of task ID, whether it has a volume, and its health check.
KINDS = [
    ("1.8", False, "HTTP"),
    ("1.8", True, "HTTP"),
    ("1.4 resident", True, None),
    ("1.4", False, "MESOS_HTTP"),
    ("oldest", False, None),
    ("upgraded", False, "HTTP"),
]
PODS = ("1.4 pod", "1.8 pod")
# The command, which is killed as soon as ZooKeeper has applied that many of its transactions.
DYING = """
import os, signal, sys
from hasched.cli import main
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
left, real = int(sys.argv.pop(1)), KazooZooKeeper.transact
async def transact(*arguments):
    global left
    await real(*arguments)
    if (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
KazooZooKeeper.transact = transact
main()
"""


class Command:
    def __init__(self, stack, arguments):
        self._stack, self._arguments = stack, arguments

    def start(self, *more, dying_after=0):
        command = [sys.executable, "-c", DYING, str(dying_after), *self._arguments, *more]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, **pipes))
        self._stack.callback(process.kill)
        return process

    def run(self, *more, dying_after=0, until=None):
        """Its exit status and output. It is killed once it has printed `until`."""
        process = self.start(*more, dying_after=dying_after)
        output = read_until(process, until)
        if until and until in output:
            process.kill()
        return process.wait(), output


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text and text in line:
            break
    print(output := "".join(lines))
    return output


def leased_ports(stack, number):
    leases = [lease_free_port() for _ in range(number)]
    for lease in leases:
        stack.callback(lease.release)
    return [lease.port for lease in leases]


def start_marathon(stack, directory):
    ports = ",".join(f"{port}-{port}" for port in leased_ports(stack, APPS * INSTANCES + 16))
    real = os.environ.get("HASCHED_TEST_MESOS_BIN")
    resources = f"cpus:16;mem:16384;ports:[{ports}]"
    mesos = local_mesos(directory, bin_dir=real and Path(real), agents=2, resources=resources)
    marathon = stack.enter_context(Marathon(stack.enter_context(mesos).url))
    for number, (form, volume, check) in zip(range(APPS - len(PODS)), itertools.cycle(KINDS)):
        app_id, port = f"/team-{number % 3}/app-{number}", 10_000 + number
        marathon.deploy(app(app_id, INSTANCES, port=port, volume=volume, check=check), form)
    for number, form in enumerate(PODS):
        marathon.deploy(pod(f"/pod-{number}", INSTANCES), form)
    assert {instance.form for instance in marathon.instances} == FORMS.keys()
    marathon.await_running(timeout=600)
    return mesos, marathon


def answers(marathon):
    """By the ID of each instance's first task, its PID and its volume's data."""

    def all_answer():
        try:
            return {next(iter(i.states)): ask((i.host, i.port)) for i in marathon.instances}
        except ConnectionRefusedError:
            return None

    return wait_for(all_answer, "every task to listen")


def replace_a_task(marathon, instance):
    [old] = instance.states
    marathon.driver.killTask({"value": old})
    wait_for(lambda: old not in instance.states, "Marathon to replace the task")
    marathon.await_running()


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_tasks_volumes_and_requests_outlast_a_migration_that_is_killed_at_each_step(
    tmp_path, address, operator
):
    with ExitStack() as stack:
        mesos, marathon = start_marathon(stack, tmp_path / "mesos")
        places = ["--zk", str(address), "--master", mesos.url, "--insecure-open-store"]
        migrate = Command(stack, ["migrate", "marathon", marathon.url, *places, "--yes"])
        serve = [*places, "--insecure-no-auth", "--allow-root"]
        replica = Replica("replica", *leased_ports(stack, 1), serve, tmp_path / "log")
        stack.callback(replica.kill)

        status, output = migrate.run("--dry-run")
        assert (status, output.count(" whole\n")) == (0, APPS)
        assert not operator.exists(address.path.rpartition("/")[0])

        # A task is replaced after the first reading, so that is not what the store is made of.
        waiting = migrate.start()
        read_until(waiting, "Waiting for Marathon")
        replace_a_task(marathon, marathon.instances[INSTANCES])
        waiting.kill()

        before, reserved = answers(marathon), mesos.reservations()
        expected = [each["id"] for each in marathon.definitions if "cmd" in each]
        with Traffic([marathon.url, replica.url], expected) as traffic:
            wait_for(lambda: traffic.rounds_from[marathon.url], "requests by way of Marathon")
            kills = kill_at_each_step(migrate, marathon)
            status, output = migrate.run()
            assert (status, "is done already" in output) == (0, True)

            replica.start()
            replica.wait_until_ready()
            client = stack.enter_context(Client(replica.url, timeout=60))
            wait_for(lambda: client.cluster().subscribed, "hasched to subscribe")
            wait_for(
                lambda: traffic.rounds_from[replica.url] > 2, "requests by way of hasched", 120
            )
            wait_for(lambda: all_ready(client), "every task to be ready", 120)
        print(f"{len(before)} instances, {kills} kills, {traffic.answered} requests")
        assert traffic.lost == []
        assert answers(marathon) == before
        tasks = [task for job in client.jobs() for task in client.tasks(job.name)]
        found = {each.id: each.state for task in tasks for each in (task, *task.sidecars)}
        assert found == {task_id: "running" for i in marathon.instances for task_id in i.states}
        assert mesos.frameworks() == [marathon.framework_id]
        assert mesos.reservations() == reserved

        roll(client, replica.url, marathon, before)
        assert mesos.reservations() == reserved


def all_ready(client):
    return all(job.counts.ready == INSTANCES for job in client.jobs())


def kill_at_each_step(migrate, marathon):
    """After each of its writes, and in each of its waits. Returns how often it was killed."""
    kills = 0
    for writes in itertools.count(1):
        status, output = migrate.run(dying_after=writes, until="Waiting for Marathon")
        assert status == -signal.SIGKILL
        kills += 1
        if "Waiting for Marathon" in output:
            break
    waiting = migrate.start()
    read_until(waiting, "Waiting for Marathon")
    marathon.api.stop()
    assert "Mesos shows that a Marathon still runs" in read_until(waiting, "Mesos shows")
    marathon.stop()
    assert "Marathon is gone" in read_until(waiting, "Marathon is gone")
    waiting.kill()
    for writes in itertools.count(1):
        status, output = migrate.run(dying_after=writes)
        if "is done already" in output:
            assert writes > 3  # the claim, a chunk, and the store
            return kills + writes
        assert status == -signal.SIGKILL
    raise AssertionError


def roll(client, url, marathon, before):
    """Updates each app that has volumes through Marathon's API, and finds the same data."""
    kept = [each for each in marathon.definitions if "container" in each]
    with direct_session() as session:
        for each in kept:
            served = session.get(f"{url}/v2/apps{each['id']}", timeout=60).json()["app"]
            assert {key: served[key] for key in each if key != "container"} == {
                key: each[key] for key in each if key != "container"
            }
            update = json.dumps({"env": {"ROUND": "2"}})
            headers = {"Content-Type": "application/json"}
            answer = session.put(f"{url}/v2/apps{each['id']}", update, headers=headers, timeout=60)
            assert answer.status_code == 200, answer.text
        wait_for(lambda: not session.get(f"{url}/v2/deployments").json(), "the updates to end", 600)
    wait_for(lambda: all_ready(client), "every task to be ready", 120)
    ids = {each["id"] for each in kept}
    new = {task: where for task, (app_id, where) in serving(url).items() if app_id in ids}
    assert new.keys().isdisjoint(before)

    def data():
        try:
            return sorted(ask(where)[1] for where in new.values())
        except ConnectionRefusedError:
            return None

    written = sorted(data for _, data in before.values() if data)
    assert len(set(written)) == len(kept) * INSTANCES
    assert wait_for(data, "the new tasks to listen") == written
