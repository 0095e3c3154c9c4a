"""A pod's first container is the task, and the others are its sidecars."""

import pytest

from tests.imports.marathon.importing import imported


def container(name, **fields):
    return {"name": name, "exec": {"command": {"shell": f"./{name}"}}} | fields


def pod(*containers, **fields):
    return imported({"id": "/shop/web", "containers": containers} | fields)


def image(name):
    return {"kind": "DOCKER", "id": name}


def test_a_pod_keeps_its_containers_ports_volumes_and_policy():
    mount = {"name": "logs", "mountPath": "/var/log"}
    web = {
        "name": "web",
        "image": image("shop/web:1"),
        "exec": {"command": {"argv": ["--fast"]}},
        "resources": {"cpus": 2, "mem": 512},
        "endpoints": [{"name": "http", "containerPort": 80, "hostPort": 0, "protocol": ["tcp"]}],
        "volumeMounts": [mount],
        "environment": {"MODE": "web"},
    }
    shipper = container(
        "shipper",
        image=image("shipper:2"),
        endpoints=[{"name": "stats", "containerPort": 9100, "hostPort": 0}],
        healthCheck={"http": {"endpoint": "stats", "path": "/up"}},
        volumeMounts=[mount | {"readOnly": True}],
        artifacts=[{"uri": "http://h/ship.conf"}],
    )
    outcome = pod(
        web,
        shipper,
        environment={"MODE": "pod", "PW": {"secret": "s"}},
        secrets={"s": {"source": "db"}},
        volumes=[{"name": "logs"}],
        networks=[{"mode": "container/bridge"}],
        scaling={"kind": "fixed", "instances": 3},
        scheduling={
            "backoff": {"backoff": 2},
            "placement": {"constraints": [{"fieldName": "@zone", "operator": "IS", "value": "a"}]},
        },
    )
    job, [sidecar] = outcome.job, outcome.job.sidecars
    assert outcome.lost == []
    assert (job.instances, job.backoff.first, str(job.constraints[0])) == (3, 2, "zone = a")
    assert (job.container.runtime, job.container.args) == ("mesos", ("--fast",))
    assert {name: port.number for name, port in job.container.ports.items()} == {
        "http": 80,
        "stats": 9100,
    }
    mounts = [str(each.container.mounts[0]) for each in (job, sidecar)]
    assert mounts == ["logs:/var/log:rw", "logs:/var/log:ro"]
    assert (sidecar.name, sidecar.command, sidecar.health.port) == ("shipper", "./shipper", "stats")
    assert (job.env["MODE"], sidecar.env["MODE"], sidecar.secrets) == ("web", "pod", {"PW": "db"})
    assert (sidecar.env["ENDPOINT_HTTP"], sidecar.env["EP_HOST_HTTP"]) == ("80", "$(PORT_HTTP)")
    assert [file.uri for file in job.fetch] == ["http://h/ship.conf"]


def test_a_volume_in_the_sandbox_goes_where_the_containers_expect_it():
    def mounting(*paths, **volume):
        parts = [
            container(f"c{n}", volumeMounts=[{"name": "v", "mountPath": path}])
            for n, path in enumerate(paths)
        ]
        return pod(*parts, volumes=[{"name": "v"} | volume])

    shared = mounting("work", "work/")
    assert (list(shared.job.files), shared.lost) == (["work/.keep"], [])
    kept = mounting("data", "data", persistent={"size": 10})
    assert (kept.job.volumes[0].path, kept.lost) == ("data", [])
    assert mounting("a", "b").lost == ["containers[1].volumeMounts[0].mountPath"]


def test_a_pods_status_gives_the_same_job_as_the_pod():
    spec = {"id": "/web", "containers": [container("a")]}
    assert imported([{"id": "/web", "spec": spec, "status": "STABLE"}]).job == imported(spec).job


@pytest.mark.parametrize(
    ("first", "second", "field"),
    [
        ({}, {"user": "ship"}, "containers[1].user"),
        ({}, {"image": image("shipper")}, "containers[0].image"),
        ({"environment": {"ONLY_MINE": "1"}}, {}, "containers[1].environment"),
        ({}, {"volumeMounts": [{"name": "none"}]}, "containers[1].volumeMounts[0].name"),
        ({}, {"healthCheck": {"tcp": {"endpoint": "none"}}}, "containers[1].healthCheck"),
        ({}, {"environment": {"a b": "c"}}, "containers"),
    ],
)
def test_what_a_pod_loses(first, second, field):
    outcome = pod(container("a", **first), container("b", **second))
    assert (outcome.lost, len(outcome.job.sidecars)) == ([field], 1)


def test_a_sidecar_with_nothing_to_run_gives_no_job():
    outcome = pod(container("a"), {"name": "b"})
    assert (outcome.jobs, outcome.lost) == ({}, ["containers"])
