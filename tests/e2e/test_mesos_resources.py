"""Placement on what Mesos can offer: reservations, extra disks, GPUs and regions.

HASCHED_TEST_MESOS_BIN runs these on real Mesos. That takes root, to mount the MOUNT disk.
"""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from click.testing import CliRunner

from hasched import Client
from hasched.cli import main
from hasched.local.cluster import LocalCluster
from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import wait_for
from hasched.proto.scheduler_pb2 import Event
from tests.e2e.clusters import delete_all_jobs
from tests.local import calls
from tests.local.subscriber import BIN_DIR, Subscriber

PLAIN = "cpus:4;mem:4096;disk:100"
FOR_THE_ROLE = {"reservations": [{"type": "STATIC", "role": "hasched"}]}


def disk(size, kind, root, **more):
    source = {"type": kind, kind.lower(): {"root": str(root)}}
    return calls.scalar("disk", size) | {"disk": {"source": source}, **more}


def mount_point(stack, path):
    path.mkdir()
    if BIN_DIR:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path], check=True)
        stack.callback(subprocess.run, ["umount", path], check=True)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Jobs pick agents by `kind`."""
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        disks = [
            *(calls.scalar(*each) for each in (("cpus", 4), ("mem", 4096), ("disk", 100))),
            disk(1000, "PATH", folder / "path"),
            disk(5000, "MOUNT", mount_point(stack, folder / "mount")),
            disk(9000, "MOUNT", mount_point(stack, folder / "reserved"), **FOR_THE_ROLE),
        ]
        agents = [
            *[(PLAIN, "kind:plain")] * 3,
            (f"{PLAIN};gpus:1", "kind:plain;gpu:yes"),
            (PLAIN, "kind:cloud;@domain:far/b"),
            ("cpus(hasched):2;mem(hasched):1024;disk(hasched):1000", "kind:static"),
            (json.dumps(disks), "kind:disks"),
        ]
        resources, attributes = zip(*agents, strict=True)
        mesos = local_mesos(
            folder / "mesos",
            bin_dir=BIN_DIR,
            agents=len(agents),
            resources=resources,
            attributes=attributes,
        )
        stack.enter_context(mesos)
        cluster = LocalCluster(folder, replicas=1, master=mesos.url, serve_args=["--allow-root"])
        yield mesos, stack.enter_context(cluster)


@pytest.fixture
def mesos(site):
    return site[0]


@pytest.fixture
def client(site):
    mesos, cluster = site
    with Client(cluster.urls, timeout=60) as client:
        yield client
    delete_all_jobs(cluster)
    wait_for(lambda: not mesos.reservations(), "every reservation to be released")


def job(name, on, *rules, **keys):
    base = {"name": name, "kind": "service", "command": "exec sleep 600"}
    return base | {"constraints": [f"kind = {on}", *rules], **keys}


def running(client, name, count=1):
    def tasks():
        found = [task for task in client.tasks(name) if task.state == "running"]
        return len(found) == count and found

    return wait_for(tasks, f"{count} tasks of {name} to run", timeout=45)


def refusal(client, name, words):
    """Waits until `why` gives this reason."""

    def wait():
        return next((w for w in client.why(name).waiting if words in w.detail), None)

    return wait_for(wait, f"`why {name}` to say {words!r}")


@contextmanager
def other_framework(mesos, name, role):
    scheduler = Subscriber(mesos.leading_master(), framework=name, roles=[role])
    try:
        yield scheduler
    finally:
        mesos.teardown(name)


def accept_on(scheduler, name, host, operation):
    """Declines offers until one comes from the host, and then does the operation there."""
    scheduler.send(calls.call("REVIVE", name))
    while True:
        for offer in (offers := scheduler.next(Event.OFFERS).offers.offers):
            if offer.hostname == host:
                scheduler.send(calls.accept(offer, operation))
                scheduler.send(calls.call("SUPPRESS", name))
                others = [{"value": each.id.value} for each in offers if each is not offer]
                scheduler.send(calls.call("DECLINE", name, offer_ids=others))
                return
        scheduler.send(
            calls.call("DECLINE", name, offer_ids=[{"value": o.id.value} for o in offers])
        )


def test_another_frameworks_labelled_reservation_is_left_alone(mesos, client):
    host = mesos.hostname(mesos.agent_ids()[0])
    theirs = calls.reserved("cpus", 3, role="hasched", owner="neighbour")
    with other_framework(mesos, "neighbour", "hasched") as neighbour:
        accept_on(neighbour, "neighbour", host, calls.operation("RESERVE", theirs))
        wait_for(mesos.reservations, "the neighbour's reservation")
        try:
            spec = job("web", "plain", f"hostname = {host}", instances=2, resources={"cpus": 1})
            client.apply(spec)
            refusal(client, "web", "short of cpus")
            running(client, "web", 1)
        finally:
            client.delete("web")
            wait_for(lambda: not client.jobs(), "the job to go")
            accept_on(neighbour, "neighbour", host, calls.operation("UNRESERVE", theirs))


@pytest.mark.parametrize(
    ("on", "size", "taken"),
    [("static", 500, 600), ("disks", 500, 600), ("disks", 2000, 5000), ("disks", 6000, 9000)],
    ids=["static reservation", "PATH disk", "MOUNT disk", "reserved MOUNT disk"],
)
def test_a_volume_keeps_its_data_as_it_grows_and_is_released(mesos, client, on, size, taken):
    keys = {"volumes": [{"path": "data", "size": size}], "resources": {"cpus": 1, "disk": 50}}
    spec = job("db", on, command="echo kept >> data/log; cat data/log; exec sleep 600", **keys)
    client.apply(spec)

    def printed(task, lines):
        wait_for(lambda: client.output(task.id).text.split().count("kept") == lines, "its output")

    [first] = running(client, "db")
    printed(first, 1)
    client.apply(spec | {"volumes": [{"path": "data", "size": size + 100}]})
    wait_for(lambda: client.task(first.id).state == "killed", "the task to end")
    printed(*running(client, "db"), 2)
    assert [each.amount for each in mesos.reservations() if each.volume_id] == [taken]


def test_a_tasks_own_disk_comes_only_from_the_disk_of_the_sandboxes(client):
    client.apply(job("web", "disks", instances=2, resources={"disk": 60}))
    assert "PATH and MOUNT disks hold only volumes" in refusal(client, "web", "of disk").detail
    running(client, "web", 1)


def test_plain_tasks_leave_a_gpu_agents_cpus_to_tasks_with_gpus(client):
    client.apply(job("web", "plain", instances=4, resources={"cpus": 4}))
    refusal(client, "web", "kept for tasks that use GPUs")
    client.apply(job("train", "plain", resources={"cpus": 4, "gpus": 1}))
    running(client, "train")


def test_a_remote_agent_gets_only_jobs_that_ask_for_its_region(client):
    client.apply(job("asks", "cloud", "region = far", "zone = b"))
    client.apply(job("local", "cloud"))
    running(client, "asks")
    assert "'region = far'" in refusal(client, "local", "remote region far").next_step
    assert client.tasks("local") == []


def test_retries_leave_a_host_that_fails_every_task_and_agents_shows_it(site, client):
    mesos, cluster = site
    host = mesos.hostname(mesos.agent_ids()[0])
    keys = {"kind": "batch", "instances": 9, "retries": 2, "resources": {"cpus": 1}}
    client.apply(job("work", "plain", command=f"test $HASCHED_HOST != {host}", **keys))
    assert client.wait("work", timeout=60).state == "succeeded"
    wait_for(lambda: client.agents(q=host).agents[0].avoided_until, "the host to be avoided")
    listed = CliRunner().invoke(main, ["--url", cluster.urls[0], "agents"]).output
    assert [line.split()[0] for line in listed.splitlines() if "avoided" in line] == [host]
    client.apply(job("pinned", "plain", f"hostname = {host}", kind="batch", command="true"))
    wait_for(lambda: not client.agents(q=host).agents[0].avoided_until, "a success to clear it")
