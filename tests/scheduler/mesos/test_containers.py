"""A job's container, in the form that each runtime reads."""

import pytest

from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.mesos.outgoing import Framework
from tests.scheduler.mesos.launches import (
    ROOMY,
    environment_of,
    launch,
    operations_on,
    tasks_from,
    variables,
)


def task_in(container, assigned=None, **spec):
    [task] = tasks_from(
        ROOMY, launch(0, assigned, container={"image": "web:1"} | container, **spec)
    )
    return task


def parameters(task):
    return {parameter.key: parameter.value for parameter in task.container.docker.parameters}


@pytest.mark.parametrize("runtime", ["docker", "mesos"])
def test_an_entrypoint_gets_its_arguments_and_no_program(runtime):
    container = {"runtime": runtime, "args": ["--port", "$(PORT_HTTP)"]}
    task = task_in(container, {"http": 31000}, command=None)

    assert not task.command.shell
    assert not task.command.HasField("value")
    assert task.command.arguments == ["--port", "31000"]
    assert parameters(task).keys().isdisjoint({"entrypoint", "init", "stop-signal"})


def test_docker_is_told_by_parameters_what_it_would_ignore_in_a_command():
    task = task_in({}, command=["serve", "-v"], user="www", workdir="site")

    wanted = {"entrypoint": "serve", "user": "www", "workdir": "/mnt/mesos/sandbox/site"}
    assert parameters(task).items() >= wanted.items()
    assert (task.command.HasField("value"), task.command.arguments) == (False, ["-v"])
    assert parameters(task_in({}, workdir="/srv"))["workdir"] == "/srv"


def test_a_bridge_maps_every_port_and_the_check_looks_inside():
    task = task_in(
        {"ports": {"http": 80, "dns": "53/udp"}},
        {"admin": 31000, "http": 31001, "dns": 31002},
        ports=["admin"],
        health={"http": "/up", "port": "http"},
    )

    docker = task.container.docker
    assert docker.network == docker.BRIDGE
    assert [(m.host_port, m.container_port, m.protocol) for m in docker.port_mappings] == [
        (31000, 31000, "tcp"),
        (31001, 80, "tcp"),
        (31002, 53, "udp"),
    ]
    assert [port.protocol for port in task.discovery.ports.ports] == ["tcp", "tcp", "udp"]
    assert variables(task.command)["PORT_HTTP"] == "31001"
    check = task.health_check
    assert (check.http.port, check.http.path, check.delay_seconds) == (80, "/up", 0)


def test_on_the_hosts_network_the_check_uses_the_hosts_port():
    task = task_in({}, {"http": 31001}, ports=["http"], health={"tcp": True})
    assert (task.health_check.tcp.port, list(task.container.docker.port_mappings)) == (31001, [])


def test_mounts_privilege_and_pulling():
    either = {"mounts": ["/etc/ssl:/ssl:ro", "data:/db"], "pull": "always"}
    mounts = [
        {"host_path": "/etc/ssl", "container_path": "/ssl", "mode": "RO"},
        {"host_path": "data", "container_path": "/db", "mode": "RW"},
    ]
    docker = {"image": "web:1", "network": "HOST", "privileged": True, "force_pull_image": True}
    image = {"type": "DOCKER", "docker": {"name": "web:1"}, "cached": False}

    container = task_in(either | {"privileged": True}).container
    container.docker.ClearField("parameters")
    assert container == mesos.ContainerInfo(type="DOCKER", docker=docker, volumes=mounts)
    assert task_in(either | {"runtime": "mesos"}).container == mesos.ContainerInfo(
        type="MESOS", mesos={"image": image}, volumes=mounts
    )


@pytest.mark.parametrize(
    ("keys", "on_agent", "inside"),
    [
        ({}, "nobody", "65534:65534"),
        ({"user": "nginx"}, "nobody", "nginx"),
        ({"user": "1001"}, "nobody", "1001"),
        ({"user": "0"}, "root", "0"),
    ],
)
def test_a_containers_user_need_not_exist_on_the_agent(keys, on_agent, inside):
    task = task_in({}, **keys)
    assert (task.command.user, parameters(task)["user"]) == (on_agent, inside)
    assert parameters(task)["security-opt"] == "no-new-privileges"


def test_where_root_is_allowed_an_image_keeps_its_own_user():
    launches = [launch(container={"image": "web:1"}, command=None)]
    [operation] = operations_on(ROOMY, launches, [], Framework("root", allow_root=True))
    [task] = operation.launch.task_infos
    assert (task.command.user, parameters(task)) == ("root", {})


def test_outside_default_an_image_never_keeps_its_own_user():
    launches = [launch(container={"image": "web:1"}, command=None, namespace="shop")]
    [operation] = operations_on(ROOMY, launches, [], Framework("root", allow_root=True))
    [task] = operation.launch.task_infos
    assert task.command.user == "nobody"
    assert parameters(task) == {"user": "65534:65534", "security-opt": "no-new-privileges"}


def test_a_jobs_env_goes_to_its_container_and_not_to_mesoss_executor():
    env = {"PATH": "/mnt/mesos/sandbox", "LD_PRELOAD": "./x.so", "http_proxy": "proxy:3128"}
    task = task_in({}, env=env)
    assert environment_of(task).items() >= env.items()
    assert variables(task.command).keys().isdisjoint(env)
