"""Who is sent the credential, whose certificate is trusted, and what is said when either fails."""

import asyncio
import base64
import json
from types import SimpleNamespace

import pytest

from hasched.errors import InvalidInput
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.mesos.http import ElectedMasters, ListedMasters
from hasched.ha.mesos.interface import NoStream, Redirected, Rejected
from hasched.proto.records_pb2 import Attempt
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from hasched.server.sandbox import AgentFailure, read_output
from tests.ha.mesos.authority import Authority
from tests.ha.mesos.scripted_master import ScriptedMaster, redirect_to, response

SUBSCRIBE = subscribe_call(Framework("someone", principal="ops"), "framework")
KILL = Call(type=Call.KILL, kill={"task_id": {"value": "task"}})


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


HEADER = basic("ops:sesame")


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "credential").write_text("ops sesame\n")
    return path


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ca.pem")


def follower_of(url, **script):
    master = ScriptedMaster(on_subscribe=redirect_to(url), **script)
    master.on_get = redirect_to(url)
    return master


@pytest.mark.parametrize("content", ["\n ops\tsesame\r\n", '{"secret":"sesame","principal":"ops"}'])
def test_both_of_mesoss_forms_are_read(file, content):
    file.write_text(content)
    access = MesosAccess.load(file)
    assert (access.principal, access.headers) == ("ops", {"Authorization": HEADER})


def test_a_credential_given_in_code_wins_over_the_file_and_is_named_in_refusals(file):
    from_file = MesosAccess.load(file)
    access = from_file.with_credential("me", "mine")
    access.refresh()
    assert (access.headers["Authorization"], from_file.principal) == (basic("me:mine"), "ops")
    assert access.explain_refusal(401, b"").endswith(
        "'me' in the driver's `principal` and `secret`"
    )
    with pytest.raises(InvalidInput, match="principal with a colon"):
        from_file.with_credential("a:b", "mine")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"sesame",
        b"ops\nsesame",
        b"ops open sesame",
        b"ops sesame\xff",
        b"ops:sesame x",
        b'{"principal": "ops", "secret": "sesame"',
        b'{"principal": "ops", "secret": ["sesame"]}',
        b'{"principal": "", "secret": "sesame"}',
        b'{"credentials": [{"principal": "ops", "secret": "sesame"}]}',
    ],
)
def test_a_bad_file_is_named_and_not_quoted(file, content):
    file.write_bytes(content)
    with pytest.raises(InvalidInput, match=f"--mesos-credentials-file: {file}") as raised:
        MesosAccess.load(file)
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("like_mesos", [False, True])
async def test_the_stream_and_its_calls_carry_the_credential_over_tls(file, authority, like_mesos):
    async with ScriptedMaster(tls=authority.serving(like_mesos=like_mesos)) as master:
        masters = ListedMasters([master.url], MesosAccess.load(file, authority.path))
        stream = await masters.subscribe(master.url, SUBSCRIBE, Event)
        stream.send([KILL, KILL])
        await stream.drain()
        stream.close("the test is over")
    assert master.calls == [KILL, KILL]
    assert master.authorizations == [HEADER] * 3


async def test_finding_the_leader_sends_no_credential(file):
    async with ScriptedMaster() as leader, follower_of(leader.url) as follower:
        assert await ListedMasters([follower.url, leader.url], MesosAccess.load(file)).reachable()
    assert {*leader.authorizations, *follower.authorizations} == {None}


async def test_a_redirect_to_another_name_of_a_listed_master_leads_to_the_listed_one(file):
    alias = "http://localhost:1"
    async with follower_of(alias) as follower:
        masters = ListedMasters([follower.url, "http://127.0.0.1:1"], MesosAccess.load(file))
        with pytest.raises(Redirected) as raised:
            await masters.subscribe(follower.url, SUBSCRIBE, Event)
    assert raised.value.url == "http://127.0.0.1:1"


async def test_a_host_that_is_not_listed_hears_nothing(file):
    async with ScriptedMaster() as stranger, follower_of(stranger.url) as follower:
        masters = ListedMasters([follower.url, follower.url + "/again"], MesosAccess.load(file))
        assert stranger.url not in await masters.candidates()
        assert not await masters.reachable()
        for asking in (masters.subscribe(follower.url, SUBSCRIBE, Event), masters.check()):
            with pytest.raises(NoStream, match=f"add {stranger.url} to the list"):
                await asking
    assert stranger.authorizations == []


async def test_a_redirect_never_leads_from_https_to_http(file, authority):
    async with ScriptedMaster() as plain, follower_of(plain.url, tls=authority.serving()) as secure:
        masters = ListedMasters([secure.url, plain.url], MesosAccess.load(file, authority.path))
        with pytest.raises(NoStream, match=f"add https://127.0.0.1:{plain.port}"):
            await masters.subscribe(secure.url, SUBSCRIBE, Event)
    assert plain.authorizations == []


class Election:
    """The reads of ZooKeeper that find the masters, with the first one leading."""

    def __init__(self, *masters):
        self.ports = {f"json.info_{n}": master.port for n, master in enumerate(masters)}

    async def sync(self, path):
        pass

    async def children(self, path):
        return ["log_replicas", *self.ports]

    async def get(self, path):
        port = self.ports[path.rpartition("/")[2]]
        address = {"hostname": "localhost", "ip": "127.0.0.1", "port": port}
        return SimpleNamespace(data=json.dumps({"id": path, "address": address}))


async def test_with_zookeeper_only_a_registered_master_is_followed_and_a_ca_means_https(
    file, authority
):
    access, tls = MesosAccess.load(file, authority.path), authority.serving("localhost")
    async with ScriptedMaster(tls=tls) as leader, follower_of(leader.url, tls=tls) as follower:
        with pytest.raises(NoStream, match="no such master has registered at /mesos"):
            await ElectedMasters(Election(follower), "/mesos", access).check()
        assert leader.authorizations == []

        found = await ElectedMasters(Election(follower, leader), "/mesos", access).check()
    assert (found, leader.authorizations) == (f"https://localhost:{leader.port}", [HEADER])


@pytest.mark.parametrize("status", [401, 403])
async def test_a_refusal_names_the_flag_and_does_not_repeat_an_echoed_header(file, status):
    refusal = response(status, f"not with {HEADER}".encode())
    async with ScriptedMaster(on_subscribe=refusal) as master:
        master.on_get = refusal
        masters = ListedMasters([master.url], MesosAccess.load(file))
        for asking in (masters.subscribe(master.url, SUBSCRIBE, Event), masters.check()):
            with pytest.raises(Rejected, match=f"{status}.*'ops'.*--mesos-credentials") as raised:
                await asking
            assert HEADER not in str(raised.value)


@pytest.mark.parametrize("fault", ["no authority", "another authority", "another name"])
async def test_a_bad_certificate_is_a_rejection_and_gets_no_request(
    file, authority, tmp_path, fault
):
    signer = Authority(tmp_path / "other.pem") if fault == "another authority" else authority
    tls = signer.serving("elsewhere.test" if fault == "another name" else "127.0.0.1")
    access = MesosAccess.load(file, None if fault == "no authority" else authority.path)
    async with ScriptedMaster(tls=tls) as master:
        with pytest.raises(Rejected, match=r"certificate is not trusted.*--mesos-ca"):
            await ListedMasters([master.url], access).subscribe(master.url, SUBSCRIBE, Event)
    assert master.authorizations == []


async def test_a_new_secret_and_authority_need_no_restart(file, authority):
    access = MesosAccess.load(file, authority.path)
    file.write_text("ops barley")
    async with ScriptedMaster(tls=Authority(authority.path).serving()) as master:
        (await ListedMasters([master.url], access).subscribe(master.url, SUBSCRIBE, Event)).close(
            "done"
        )
    assert master.authorizations == [basic("ops:barley")]


@pytest.mark.parametrize(("content", "why"), [("", "must hold"), ("dev x", "another principal")])
async def test_a_file_that_has_become_unusable_changes_nothing(file, content, why):
    access = MesosAccess.load(file)
    file.write_text(content)
    async with ScriptedMaster(on_subscribe=response(401)) as master:
        with pytest.raises(Rejected, match=f"earlier content is in use.*{why}"):
            await ListedMasters([master.url], access).subscribe(master.url, SUBSCRIBE, Event)
    assert master.authorizations == [HEADER]


async def output_from(agent, access):
    agent.on_get = response(200, b'{"data": "hello"}')
    # As in every offer, the scheme is http.
    attempt = Attempt(id="task", host="localhost", agent_url=f"http://127.0.0.1:{agent.port}")
    return (await read_output(attempt, "framework", "stdout", 0, access=access)).text


async def test_an_agent_is_read_over_tls_and_gets_no_credential(file, authority):
    async with ScriptedMaster(tls=authority.serving("localhost")) as agent:
        assert await output_from(agent, MesosAccess.load(file, authority.path)) == "hello"
    assert agent.authorizations == [None]


async def test_an_agent_with_a_bad_certificate_is_not_read(authority):
    async with ScriptedMaster(tls=authority.serving("elsewhere.test")) as agent:
        with pytest.raises(AgentFailure, match=r"not trusted.*--mesos-ca"):
            await output_from(agent, MesosAccess.load(None, authority.path))


async def test_with_an_authority_an_agent_is_never_read_in_the_clear(authority):
    asked = []

    async def speak_only_http(reader, writer):
        asked.append(await reader.read(3))
        writer.write(response(200, b'{"data": "hello"}'))
        writer.close()

    async with await asyncio.start_server(speak_only_http, "127.0.0.1", 0) as agent:
        url = f"http://127.0.0.1:{agent.sockets[0].getsockname()[1]}"
        attempt, access = Attempt(id="task", agent_url=url), MesosAccess.load(None, authority.path)
        with pytest.raises(AgentFailure, match="with --mesos-ca, agents must speak TLS"):
            await read_output(attempt, "framework", "stdout", 0, access=access)
    assert b"GET" not in asked
