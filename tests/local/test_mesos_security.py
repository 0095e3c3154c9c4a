"""hasched's client against masters that demand a credential: the stand-in's, or real ones."""

import asyncio
import contextlib
import os
from pathlib import Path

import pytest

from hasched.errors import NotFound
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.mesos.http import ListedMasters
from hasched.ha.mesos.interface import Redirected, Rejected
from hasched.local.mesos_cluster import MesosSecurity, local_mesos
from hasched.proto import operator_pb2
from hasched.proto.records_pb2 import Attempt
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from hasched.server.sandbox import AgentFailure, read_output
from tests.ha.mesos.authority import Authority

REAL = os.environ.get("HASCHED_TEST_MESOS_BIN")
CREDENTIALS = {"ops": "sesame", "dev": "barley"}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority") / "ca.pem")


@pytest.fixture(scope="module")
def mesos(tmp_path_factory, authority):
    """The real programs run with no TLS, and with no ZooKeeper there can be only one master."""
    folder = tmp_path_factory.mktemp("secured")
    certificate = None if REAL else authority.issue(folder / "master.pem")
    security = MesosSecurity(
        credentials=CREDENTIALS,
        agent_credentials={"logs": "barley"},
        tls_cert=certificate,
        tls_ca=authority.path,
    )
    bin_dir, masters = (Path(REAL), 1) if REAL else (None, 3)
    with local_mesos(folder, bin_dir=bin_dir, agents=1, masters=masters, security=security) as up:
        yield up


@pytest.fixture
def masters_for(mesos, authority, tmp_path):
    def masters_for(credential):
        (file := tmp_path / credential.replace(" ", "-")).write_text(credential)
        access = MesosAccess.load(file, authority.path)
        return ListedMasters(mesos.master_urls, access)

    return masters_for


@contextlib.asynccontextmanager
async def subscribed(masters, framework_id, principal):
    """By way of a follower, if there is one."""
    call = subscribe_call(Framework("someone", principal=principal), framework_id)
    url = (await masters.candidates())[-1]
    try:
        stream = await masters.subscribe(url, call, Event)
    except Redirected as redirect:
        stream = await masters.subscribe(url := redirect.url, call, Event)
    try:
        first, *_ = await stream.read()
        assert first.type == Event.SUBSCRIBED
        assert await masters.leads(url, first.subscribed.master_info)
        yield stream
    finally:
        stream.close("the test is over")


def subscribe(*arguments):
    async def once():
        async with subscribed(*arguments):
            pass

    asyncio.run(once())


def test_the_credential_opens_every_path(mesos, masters_for):
    async def use(masters):
        assert await masters.reachable()
        assert await masters.check() == mesos.leading_master()
        async with subscribed(masters, "welcome", "ops") as stream:
            assert "welcome" in mesos.frameworks()
            stream.send([Call(type=Call.TEARDOWN, framework_id={"value": "welcome"})])
            await stream.drain()
        assert "welcome" not in mesos.frameworks()
        answer = await masters.operator_call(operator_pb2.Call(type="GET_AGENTS"))
        assert len(operator_pb2.Response.FromString(answer).get_agents.agents) == 1

    asyncio.run(use(masters_for("ops sesame")))


def test_without_it_the_leader_is_found_but_refuses(mesos, authority, masters_for):
    anonymous = ListedMasters(mesos.master_urls, MesosAccess.load(None, authority.path))
    for masters, why in ((anonymous, "is not set"), (masters_for("ops wrong"), "refuses")):
        assert asyncio.run(masters.candidates())[0] == mesos.leading_master()
        with pytest.raises(Rejected, match=f"401.*{why}"):
            asyncio.run(masters.check())
        with pytest.raises(Rejected, match=f"401.*{why}"):
            subscribe(masters, "unwelcome", masters.access.principal)


def test_a_framework_must_name_the_principal_of_its_credential(masters_for):
    with pytest.raises(Rejected, match=r"400.*principal"):
        subscribe(masters_for("ops sesame"), "mismatched", "dev")


def test_a_framework_keeps_its_principal(masters_for):
    subscribe(masters_for("ops sesame"), "settled", "ops")
    with pytest.raises(Rejected, match=r"\('dev'\).*put --mesos-credentials-file back"):
        subscribe(masters_for("dev barley"), "settled", "dev")


def test_an_agent_serves_its_files_only_under_its_own_credential(mesos, authority, tmp_path):
    (agent,) = mesos._listing("slaves")
    attempt = Attempt(id="none", host="127.0.0.1", agent_url=f"http://127.0.0.1:{agent['port']}")
    ca = None if REAL else authority.path
    (masters := tmp_path / "masters").write_text("logs barley")
    (agents := tmp_path / "agents").write_text("logs stale")
    with_own = MesosAccess.load(masters, ca, agents)

    def read(access):
        asyncio.run(read_output(attempt, "framework", "stdout", 0, access=access))

    with pytest.raises(AgentFailure, match="give one with --mesos-agent-credentials-file"):
        read(MesosAccess.load(masters, ca))
    with pytest.raises(AgentFailure, match="refuses its files to 'logs'"):
        read(with_own)
    agents.write_text("logs barley")
    with pytest.raises(NotFound, match="has no sandbox"):
        read(with_own)
