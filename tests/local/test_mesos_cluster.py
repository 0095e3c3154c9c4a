"""The handle's faults, with real processes. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import asyncio
import json

import pytest

from hasched.errors import HaschedError, InvalidInput
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import is_running, wait_for
from hasched.local.zookeeper import ZooKeeperServer
from hasched.proto.scheduler_pb2 import Event
from tests.local import calls
from tests.local.subscriber import BIN_DIR, Subscriber


def test_a_task_outlives_faults_of_master_and_agent_but_not_the_cluster(tmp_path):
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1) as mesos:
        [agent] = mesos.agent_ids()
        before = Subscriber(mesos.leading_master())
        sleeper = before.launch_sleeper("t", tmp_path)
        mesos.restart_agent(agent)
        mesos.fail_master()
        scheduler = Subscriber(mesos.leading_master())
        assert scheduler.master_id != before.master_id
        scheduler.next(Event.OFFERS)
        mesos.freeze_agent(agent)
        scheduler.until("UNREACHABLE")
        mesos.thaw_agent(agent)
        assert calls.gist(scheduler.until("RUNNING")) == "RUNNING master AGENT_REREGISTERED"
        assert is_running(sleeper)
    assert not is_running(sleeper)


def test_tasks_die_with_their_agent_and_with_their_framework(tmp_path):
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=2) as mesos:
        scheduler = Subscriber(mesos.leading_master())
        first = scheduler.launch_sleeper("first", tmp_path)
        lost = scheduler.offer.agent_id.value
        mesos.lose_agent(lost)
        wait_for(lambda: not is_running(first), "the first task to die")
        scheduler = Subscriber(mesos.leading_master())
        second = scheduler.launch_sleeper("second", tmp_path)
        assert mesos.agent_ids() == [scheduler.offer.agent_id.value] != [lost]
        assert mesos.frameworks() == [calls.FRAMEWORK]
        mesos.teardown(calls.FRAMEWORK)
        wait_for(lambda: not is_running(second), "the second task to die")
        assert mesos.frameworks() == []
        with pytest.raises(HaschedError, match="400"):
            mesos.teardown(calls.FRAMEWORK)


def test_a_restart_in_the_same_directory_is_a_reboot(tmp_path):
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1) as mesos:
        agents = mesos.agent_ids()
        Subscriber(mesos.leading_master()).launch_sleeper("t", tmp_path)
    with local_mesos(tmp_path, bin_dir=BIN_DIR, agents=1) as mesos:
        assert mesos.agent_ids() == agents
        status = Subscriber(mesos.leading_master()).until("FAILED")
        assert calls.gist(status) == "FAILED agent EXECUTOR_TERMINATED"


async def published_leader(hosts):
    async with KazooZooKeeper(hosts) as zookeeper:
        await zookeeper.connect(10)
        names = [name for name in await zookeeper.children("/mesos") if name != "log_replicas"]
        node = names and await zookeeper.get(f"/mesos/{min(names)}")
        return node and "http://{ip}:{port}".format(**json.loads(node.data)["address"])


def test_zookeeper_names_the_leading_master_and_followers_redirect(tmp_path):
    with (
        ZooKeeperServer(tmp_path / "zk") as zk,
        local_mesos(tmp_path / "mesos", bin_dir=BIN_DIR, agents=1, masters=3, zk=zk.hosts) as mesos,
    ):
        first = mesos.leading_master()
        assert asyncio.run(published_leader(zk.hosts)) == first
        mesos.fail_master()
        second = mesos.leading_master()
        assert second != first
        wait_for(lambda: asyncio.run(published_leader(zk.hosts)) == second, "the new leader's node")
        http = Subscriber(second).http
        redirect = http.post(f"{first}/api/v1/scheduler", allow_redirects=False, timeout=10)
        location = f"{second.removeprefix('http:')}/master/api/v1/scheduler"
        assert (redirect.status_code, redirect.headers["Location"]) == (307, location)


def test_missing_programs_are_named(tmp_path):
    with pytest.raises(InvalidInput, match="no program mesos-master"):
        local_mesos(tmp_path, bin_dir=tmp_path)
