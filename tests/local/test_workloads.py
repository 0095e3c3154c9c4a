"""What tasks can ask for, with real processes. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import base64
import shutil
import sys
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from hasched.errors import HaschedError
from hasched.local.mesos import agent_hostname
from hasched.local.mesos_cluster import local_mesos
from hasched.local.ports import lease_free_port
from hasched.local.processes import wait_for
from hasched.proto.scheduler_pb2 import Event
from tests.local import calls
from tests.local.subscriber import BIN_DIR, Subscriber

PROMPT = {"delay_seconds": 0, "interval_seconds": 0.2, "grace_period_seconds": 60}


@pytest.fixture
def mesos(tmp_path):
    with local_mesos(tmp_path / "mesos", bin_dir=BIN_DIR, agents=1) as cluster:
        yield cluster


@pytest.fixture
def scheduler(mesos):
    return Subscriber(mesos.leading_master())


def test_agents_have_their_own_names_and_attributes(tmp_path):
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=2, attributes=["z:x", "z:y"]) as mesos:
        scheduler, found = Subscriber(mesos.leading_master()), {}
        while len(found) < 2:
            for offer in scheduler.next(Event.OFFERS).offers.offers:
                found[offer.attributes[0].text.value] = offer.hostname
    assert found == {"x": agent_hostname(0), "y": agent_hostname(1)}


@pytest.mark.parametrize("kind", ["HTTP", "TCP", "COMMAND"])
def test_a_task_is_killed_once_its_health_check_fails(scheduler, tmp_path, kind):
    (flag := tmp_path / "flag").touch()
    lease = lease_free_port()
    probes = {
        "HTTP": {"port": lease.port, "path": "/flag"},
        "TCP": {"port": lease.port},
        "COMMAND": {"value": 'test -e "$FLAG" -a -e stdout'},
    }
    line = (
        f"{sys.executable} -m http.server -b 127.0.0.1 -d {tmp_path} {lease.port} & "
        "while test -e $FLAG; do sleep 0.1; done; "
        f"{'kill $!;' if kind == 'TCP' else ''} sleep 600"
    )
    command = {"value": line, "environment": {"variables": [{"name": "FLAG", "value": str(flag)}]}}
    check = {"type": kind, kind.lower(): probes[kind], **PROMPT}
    scheduler.launch("t", "", command=command, health_check=check)
    scheduler.until("RUNNING")
    assert scheduler.until("RUNNING").healthy
    flag.unlink()
    assert calls.gist(scheduler.until("KILLED")) == "KILLED executor unhealthy"
    lease.release()


def test_a_secret_reaches_the_environment(scheduler):
    secret = {"type": "VALUE", "value": {"data": base64.b64encode(b"s3 cret").decode()}}
    variables = [{"name": "WORD", "type": "SECRET", "secret": secret}]
    command = {"value": 'echo "<$WORD>"', "environment": {"variables": variables}}
    scheduler.launch("t", "", command=command)
    scheduler.until("FINISHED")
    assert "<s3 cret>" in scheduler.read("t", "stdout", offset=0).json()["data"]


def test_a_volume_outlives_its_cluster_until_it_is_destroyed(tmp_path):
    disk = calls.reserved("disk", 16, rank="0")
    volume = calls.volume(disk)
    resources = [calls.scalar("cpus", 0.1), calls.scalar("mem", 32), volume]
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1) as mesos:
        scheduler = Subscriber(mesos.leading_master())
        scheduler.accept(
            calls.operation("CREATE", volume, name="early"),
            calls.operation("RESERVE", disk),
            calls.operation("CREATE", volume, name="c"),
        )
        assert [scheduler.feedback(), scheduler.feedback()] == ["early ERROR", "c FINISHED uuid"]
        scheduler.launch("t", "echo kept > data/file", resources=resources)
        scheduler.until("FINISHED")
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1) as mesos:
        [held], [directory] = mesos.reservations(), mesos.volumes()
        assert (held.labels, held.amount, held.volume_id) == ({"rank": "0"}, 16, directory.name)
        assert (directory / "file").read_text() == "kept\n"
        scheduler = Subscriber(mesos.leading_master())
        scheduler.accept(calls.operation("DESTROY", volume), calls.operation("UNRESERVE", disk))
        wait_for(lambda: not mesos.volumes() and not mesos.reservations(), "the release")


def test_an_executor_outlives_a_restart_of_its_agent(mesos, scheduler):
    line = f"exec {sys.executable} {Path(__file__).with_name('echo_executor.py')}"
    executor = {"executor_id": {"value": "e"}, "command": {"value": line}}
    scheduler.launch("t", "", executor=executor)
    agent = scheduler.until("RUNNING").agent_id.value
    mesos.restart_agent(agent)
    ids = {"agent_id": {"value": agent}, "executor_id": {"value": "e"}}
    scheduler = Subscriber(mesos.leading_master())
    scheduler.launch("u", "", executor=executor)
    assert [executor.value for executor in scheduler.offer.executor_ids] == ["e"]
    wait_for(lambda: scheduler.until("RUNNING").task_id.value == "u", "the second task")
    scheduler.send(calls.call("MESSAGE", data=base64.b64encode(b"hi").decode(), **ids))
    assert scheduler.next(Event.MESSAGE).message.data == b"echo hi"
    scheduler.send(calls.call("KILL", **calls.about("t")))
    assert {scheduler.until("FAILED").task_id.value for _ in "tu"} == {"t", "u"}
    assert scheduler.next(Event.FAILURE).failure.status == 3 << 8


def test_files_are_fetched_and_unpacked(scheduler, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "page").write_text("unpacked\n")
    (tmp_path / "script").write_text("#!/bin/sh\ncat site/page page\n")
    shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "site")
    shutil.make_archive(tmp_path / "b", "zip", tmp_path / "site")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uris = [
            {"value": f"http://127.0.0.1:{server.server_port}/a.tar.gz"},
            {"value": f"file://{tmp_path}/b.zip"},
            {"value": f"{tmp_path}/script", "executable": True, "output_file": "bin/run"},
            {"value": f"{tmp_path}/script", "extract": False, "output_file": "left-alone.zip"},
        ]
        scheduler.launch("t", "", command={"value": "bin/run", "uris": uris})
        scheduler.until("FINISHED")
        server.shutdown()
    assert "unpacked\nunpacked\n" in scheduler.read("t", "stdout", offset=0).json()["data"]


def test_a_task_whose_file_is_missing_fails(scheduler, tmp_path):
    uris = [{"value": f"{tmp_path}/absent"}]
    scheduler.launch("t", "", command={"value": "true", "uris": uris})
    assert calls.gist(scheduler.until("FAILED")) == "FAILED agent CONTAINER_LAUNCH_FAILED"
    assert "/absent" in scheduler.read("t", "stderr", offset=0).json()["data"]


def test_an_operator_schedules_drains_reactivates_and_gives_up_an_agent(mesos, scheduler):
    [agent] = mesos.agent_ids()
    scheduler.launch("t", "sleep 600")
    scheduler.until("RUNNING")
    scheduler.send(calls.call("SUPPRESS"))
    mesos.schedule_maintenance(agent, start=time.time() + 3600, duration=60)
    [asked] = scheduler.next(Event.INVERSE_OFFERS).inverse_offers.inverse_offers
    assert (asked.agent_id.value, asked.unavailability.duration.nanoseconds) == (agent, 60 * 10**9)
    answer = {"inverse_offer_ids": [{"value": asked.id.value}], "filters": {"refuse_seconds": 0.1}}
    scheduler.send(calls.call("ACCEPT_INVERSE_OFFERS", **answer))
    [again] = scheduler.next(Event.INVERSE_OFFERS).inverse_offers.inverse_offers
    with pytest.raises(HaschedError, match="maintenance schedule"):
        mesos.drain_agent(agent)
    mesos.clear_maintenance()
    rescinded = scheduler.next(Event.RESCIND_INVERSE_OFFER).rescind_inverse_offer
    assert rescinded.inverse_offer_id == again.id != asked.id
    mesos.drain_agent(agent, max_grace_seconds=1)
    assert calls.gist(scheduler.until("KILLED")) == "KILLED executor AGENT_DRAINING"
    mesos.reactivate_agent(agent)
    with pytest.raises(HaschedError, match="not deactivated"):
        mesos.reactivate_agent(agent)
    assert Subscriber(mesos.leading_master()).next(Event.OFFERS).offers.offers
    mesos.mark_agent_gone(agent)
    scheduler = Subscriber(mesos.leading_master())
    scheduler.send(calls.call("RECONCILE", tasks=[calls.about("t", agent)]))
    assert calls.gist(scheduler.until("GONE_BY_OPERATOR")).endswith("master RECONCILIATION")
