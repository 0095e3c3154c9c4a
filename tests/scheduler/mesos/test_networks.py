"""Networks, ports and limits in a launch, and the address that comes back."""

import json
import math

import pytest

from hasched.ha.tasks.status import Report
from hasched.local.mesos.server.wire import mesos_json
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import LAUNCH_FAILED
from hasched.scheduler.mesos.incoming import read_task_update
from tests.scheduler.driver import Cluster, service
from tests.scheduler.mesos.launches import environment_of
from tests.scheduler.mesos.test_containers import task_in

DNS = {"ports": {"dns": "53/tcp+udp"}}
BOTH = [(31000, 53, "tcp"), (31000, 53, "udp")]


@pytest.mark.parametrize(
    ("container", "names", "mapped", "published", "told"),
    [
        ({}, [], BOTH, 31000, 31000),
        ({"runtime": "mesos"}, ["mesos-bridge"], BOTH, 31000, 31000),
        ({"network": "overlay"}, ["overlay"], [], 53, 53),
        ({"network": "overlay", "runtime": "mesos"}, ["overlay"], [], 53, 53),
        ({"network": "overlay", "publish": True}, ["overlay"], BOTH, 53, 31000),
    ],
)
def test_a_port_on_each_network(container, names, mapped, published, told):
    labelled = {"dns": {"labels": {"VIP_0": "/dns:53"}}}
    task = task_in(DNS | container, {"dns": 31000}, discovery=labelled)

    info = task.container
    mappings = [
        *info.docker.port_mappings,
        *(m for n in info.network_infos for m in n.port_mappings),
    ]
    assert [network.name for network in info.network_infos] == names
    assert (info.docker.network == info.docker.USER) == (info.type == info.DOCKER and bool(names))
    assert [(m.host_port, m.container_port, m.protocol) for m in mappings] == mapped
    assert [
        (p.number, p.protocol, p.labels.labels[0].value) for p in task.discovery.ports.ports
    ] == [(published, protocol, "/dns:53") for protocol in ("tcp", "udp")]
    assert environment_of(task)["PORT_DNS"] == str(told)


def test_limits_and_options_reach_mesos():
    options = {"ulimit": ["nofile=1:2", "core=0"], "read-only": True}
    task = task_in({"options": options}, limits={"cpus": "unlimited", "mem": "1GiB"})

    assert {name: limit.value for name, limit in task.limits.items()} == {
        "cpus": math.inf,
        "mem": 1024,
    }
    shown = json.dumps(mesos_json.to_json(task), allow_nan=False)
    assert mesos_json.parse(shown.encode(), mesos.TaskInfo) == task  # as the stand-in has it
    given = [f"{each.key}={each.value}" for each in task.container.docker.parameters]
    assert given[:3] == ["read-only=true", "ulimit=nofile=1:2", "ulimit=core=0"]


@pytest.mark.parametrize(
    ("name", "reported", "taken"),
    [
        ("overlay", ["fd00::7", "10.0.9.7"], "10.0.9.7"),
        ("overlay", ["fd00::7"], "fd00::7"),
        ("", ["10.0.0.1"], ""),  # the agent's own
        ("mesos-bridge", ["172.31.0.2"], ""),
        ("overlay", ["127.0.0.1", "::ffff:127.0.0.1", "fe80::1", "0.0.0.0", "a,b", ""], ""),
    ],
)
def test_which_reported_address_is_the_tasks_own(name, reported, taken):
    network = {"name": name, "ip_addresses": [{"ip_address": ip} for ip in reported]}
    status = mesos.TaskStatus(state="TASK_RUNNING", container_status={"network_infos": [network]})
    assert read_task_update(status).address == taken


def test_an_agent_that_cannot_limit_a_task_has_not_been_lost():
    said = "CPU limits can only be set on tasks launched in Mesos containers when the agent has"
    status = mesos.TaskStatus(state="TASK_DROPPED", source="SOURCE_AGENT", message=said)
    assert read_task_update(status).reason == LAUNCH_FAILED


@pytest.mark.parametrize(
    ("network", "reached_at"), [("overlay", "10.0.9.7:53"), ("bridge", "a.test:1")]
)
def test_needs_gives_the_first_address_on_a_named_network_across_a_failover(network, reached_at):
    cluster = Cluster()
    cluster.apply(service("dns", container={"image": "dns", "network": network} | DNS))
    [task] = cluster.offer("a", ports=[(1, 1)])
    cluster.report(Report.RUNNING, task, address="10.0.9.7")
    cluster.report(Report.RUNNING, task, address="10.0.9.8")
    cluster.fail_over()

    cluster.apply(client := service("client", needs=["dns"]))
    given = cluster.view.prerequisites.addresses_for(client).variables
    assert given == {"HASCHED_SERVICE_DNS__DNS": reached_at}
    assert cluster.task(task).address == ("10.0.9.7" if network == "overlay" else None)
