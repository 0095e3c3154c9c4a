"""Passwords, ACLs and TLS, against a ZooKeeper that enforces them."""

import asyncio
import logging
import socket
import ssl
import struct
import threading
import uuid
from dataclasses import replace

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from chaos.certificates import Authority
from chaos.secured_zookeeper import SecuredZooKeeper
from hasched.errors import Conflict, InvalidInput
from hasched.ha.election.election import Election
from hasched.ha.log.creation import create_store, protect_store
from hasched.ha.log.layout import Store
from hasched.ha.zookeeper import kazoo_client
from hasched.ha.zookeeper.access import OPEN, Tls, ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.interface import Create, NoAnswer, StoreError
from hasched.ha.zookeeper.kazoo_client import AclDenied, KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.proto.store_pb2 import Candidate
from tests.ha.log.writer import tree

OLD, NEW = "hasched:old-password", "hasched:new:pass word"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(tmp_path_factory, ca):
    with SecuredZooKeeper(tmp_path_factory.mktemp("zookeeper"), ca) as server:
        yield server


@pytest.fixture
def address(secured, runner):
    return ZooKeeperAddress(secured.hosts, f"/{uuid.uuid4().hex}/hasched")


@pytest.fixture
def holding(ca, tmp_path):
    """The access of a client whose auth file has these lines."""
    certificate = ca.issue("client")

    def holding(*lines):
        (auth := tmp_path / "auth").write_text("# a comment\n" + "\n".join(lines))
        return ZooKeeperAccess.load(auth if lines else None, ca.path, *certificate)

    return holding


@pytest.fixture
def connect(secured, runner):
    clients = []

    async def connect(access, hosts=secured.hosts):
        clients.append(zk := await KazooZooKeeper(hosts, access, request_timeout_s=60).__aenter__())
        await zk.connect(60)
        return zk

    yield connect
    for zk in clients:
        runner.run(zk.__aexit__())


@pytest.fixture
def anonymous(secured):
    client = KazooClient(secured.plain_hosts)
    client.start(timeout=60)
    yield client
    client.stop()
    client.close()


async def acls(zk, root):
    below = [await acls(zk, f"{root}/{name}") for name in await zk.children(root)]
    return {await zk.acl(root)}.union(*below)


async def join(zk, address, name):
    await Election(Store(zk, address.path), Candidate(name=name)).join()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_every_node_is_closed_but_others_can_share_the_parent(
    address, holding, connect, anonymous
):
    await create_store(address, access=holding(OLD))
    zk = await connect(holding(OLD))
    await join(zk, address, "replica-1")
    assert [list(map(str, acl)) for acl in await acls(zk, address.path)] == [
        ["digest:hasched:rwcda"]
    ]
    anonymous.create(address.path.replace("hasched", "neighbour"))
    for attempt in (anonymous.get, anonymous.get_children, anonymous.delete):
        for path in (address.path, f"{address.path}/epoch"):
            with pytest.raises(NoAuthError):
                attempt(path)


@pytest.mark.parametrize(
    ("lines", "advice"), [([], "give its password with"), ([NEW], "no USER:PASSWORD that is in")]
)
async def test_a_missing_or_wrong_password_is_named(address, holding, lines, advice):
    await create_store(address, access=holding(OLD))
    with pytest.raises(AclDenied, match=f"{address.path}.*{advice} --zk-auth-file"):
        await create_store(address, access=holding(*lines))


async def test_the_password_is_in_no_log_or_repr(address, holding, caplog):
    caplog.set_level(1)
    caplog.set_level(logging.DEBUG, "kazoo")
    await create_store(address, access=holding(OLD))
    assert "old-password" not in caplog.text + repr(holding(OLD))


async def test_a_cut_connection_keeps_its_session_and_proves_its_password_again(
    address, holding, connect
):
    await create_store(address, access=holding(OLD))
    zk = await connect(holding(OLD))
    await join(zk, address, "replica-1")
    dropped = []
    await zk.exists(address.path, lambda: dropped.append(True))
    zk._cut_connection()
    await until(lambda: dropped)
    candidates = f"{address.path}/candidates"
    assert len(await until_answered(lambda: zk.children(candidates), address, 60)) == 1


async def test_an_outage_keeps_the_session_and_lost_data_gives_a_new_one(
    secured, address, holding, connect, monkeypatch
):
    monkeypatch.setattr(kazoo_client, "FORGET_ZXID_AFTER_S", 0.2)
    await create_store(address, access=holding(OLD))
    zk = await connect(holding(OLD))
    store = Store(zk, address.path)
    await join(zk, address, "replica-1")
    session = zk._client.client_id

    # A server with no quorum takes each connection and hangs up.
    secured.kill()
    host, port = secured.hosts.split(":")
    async with await asyncio.start_server(lambda _, writer: writer.close(), host, port):
        await until(lambda: zk._client.last_zxid == 0)
    secured.start()
    assert len(await until_answered(lambda: zk.children(store.candidates), address, 60)) == 1
    assert zk._client.client_id == session

    secured.wipe()
    secured.start()
    with pytest.raises(StoreError, match="there is no hasched store"):
        await until_answered(store.identify, address, 60)
    assert zk._client.client_id != session
    identity, _ = await create_store(address, access=holding(OLD))
    assert await store.identify() == identity


@pytest.mark.parametrize("before", [[], [OLD]], ids=["open", "rotation"])
async def test_the_password_changes_under_running_clients(address, holding, connect, before):
    await create_store(address, access=holding(*before))
    both = holding(*(before or ["world:anyone"]), NEW)
    first, second = await connect(holding(*before)), await connect(both)
    await second.transact([Create(f"{address.path}/log/{n}") for n in range(1, 110)])
    contents = await tree(first, address.path)

    await protect_store(address, both)
    assert await tree(first, address.path) == contents
    last = await connect(holding(NEW))
    assert await protect_store(address, last.access) == len(contents)
    assert await protect_store(address, last.access) == 0

    assert await tree(last, address.path) == contents
    assert await acls(last, address.path) == {last.access.acl}
    if before:
        assert await last.acl(address.path.removesuffix("/hasched")) > last.access.acl
    with pytest.raises(AclDenied):
        await first.get(f"{address.path}/epoch")


async def test_a_running_replica_is_not_locked_out(address, holding, connect):
    await create_store(address, access=holding())
    await join(zk := await connect(holding()), address, "forgotten")
    with pytest.raises(Conflict, match="locked out: forgotten"):
        await protect_store(address, holding(NEW))
    assert await acls(zk, address.path) == {OPEN}


async def test_an_acl_that_would_not_admit_its_own_client_is_not_set(address, holding, connect):
    await create_store(address, access=holding())
    hashed_otherwise = replace(holding(OLD), acl=holding(NEW).acl)
    with pytest.raises(StoreError, match="no ACL was changed"):
        await protect_store(address, hashed_otherwise)
    assert await acls(await connect(holding()), address.path) == {OPEN}


async def test_a_protected_store_is_never_opened(address, holding, connect):
    await create_store(address, access=holding(OLD))
    with pytest.raises(Conflict, match="will not be opened"):
        await protect_store(address, holding(OLD, "world:anyone"))
    assert await acls(await connect(holding(OLD)), address.path) == {holding(OLD).acl}


async def test_each_mistake_in_tls_is_named(secured, ca, tmp_path, runner):
    stranger = Authority(tmp_path)
    ours, theirs = ca.issue("client"), stranger.issue("client")
    for hosts, tls, cause in [
        (secured.hosts, Tls(stranger.path, *ours), "fails the check against --zk-tls-ca"),
        (secured.hosts, Tls(ca.path), "asks for a client certificate"),
        (secured.hosts, Tls(ca.path, *theirs), "refuses the client certificate"),
        (secured.hosts, None, "a port with TLS"),
        (secured.plain_hosts, Tls(ca.path, *ours), "a port without TLS"),
    ]:
        async with KazooZooKeeper(hosts, ZooKeeperAccess(tls=tls)) as zk, asyncio.timeout(30):
            said = ""
            while cause not in said:
                with pytest.raises(StoreError) as error:
                    await zk.connect(0.05)
                said = str(error.value)
            assert (await zk.servers(0.3))[0].mode is None


async def test_a_renewed_client_certificate_needs_no_restart(ca, tmp_path, connect):
    ours = ca.issue("renewed")
    zk = await connect(ZooKeeperAccess(tls=Tls(ca.path, *ours)))
    for path, untrusted in zip(ours, Authority(tmp_path).issue("renewed"), strict=True):
        path.write_bytes(untrusted.read_bytes())
    zk._cut_connection()
    await until(lambda: zk._connect_hook.rejections)
    with pytest.raises(NoAnswer, match="refuses the client certificate"):
        await zk.exists("/")
    ca.issue("renewed")
    await until(lambda: zk._client.connected)


async def test_servers_tell_their_mode_and_the_session_timeout(secured, holding, connect):
    assert (await connect(holding())).session_timeout_s == kazoo_client.SESSION_TIMEOUT_S
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        hosts = f"{secured.hosts},127.0.0.1:{unused.getsockname()[1]}"
        up, down = await KazooZooKeeper(hosts, holding()).servers(30)
    assert (up.mode, up.version[:2], up.problem) == ("standalone", "3.", None)
    assert (down.mode, down.problem) == (None, "connection refused")


def serve_once(certificate, converse):
    """A TLS server that is no ZooKeeper. Gives its address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with listener, listener.accept()[0] as link:
            try:
                with context.wrap_socket(link, server_side=True) as tls:
                    converse(tls)
            except OSError:
                pass

    threading.Thread(target=serve, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


async def test_a_certificate_for_another_host_is_refused(ca, connect):
    hosts = serve_once(ca.issue("elsewhere", "elsewhere.test"), lambda _: None)
    with pytest.raises(StoreError, match="mismatch"):
        await connect(ZooKeeperAccess(tls=Tls(ca.path)), hosts)


async def test_two_replies_in_one_tls_record_both_arrive(ca, connect):
    def converse(link):
        def receive():
            return link.recv(struct.unpack("!i", link.recv(4))[0])

        receive()
        # A session so long that no ping comes to the rescue.
        link.sendall(struct.pack("!iiiqi16s?", 37, 0, 600_000, 1, 16, b"", False))
        no_node = -101
        xids = receive()[:4], receive()[:4]
        link.sendall(b"".join(struct.pack("!i4sqi", 16, xid, 1, no_node) for xid in xids))
        receive()

    hosts = serve_once(ca.issue("server"), converse)
    zk = await connect(ZooKeeperAccess(tls=Tls(ca.path)), hosts)
    assert await asyncio.gather(zk.exists("/a"), zk.exists("/b")) == [False, False]
    assert zk.session_timeout_s == 600


@pytest.mark.parametrize(
    ("text", "problem"),
    [("hunter2", "line 1"), ("a:b\nuser:hünter2", "line 2"), ("world:anyone", "holds no")],
)
def test_a_bad_auth_file_is_named_and_not_echoed(tmp_path, text, problem):
    (tmp_path / "auth").write_text(text)
    with pytest.raises(InvalidInput, match=problem) as error:
        ZooKeeperAccess.load(tmp_path / "auth")
    assert "nter2" not in str(error.value).replace(str(tmp_path), "")


def test_bad_tls_files_are_named(ca, tmp_path):
    one, other = ca.issue("one"), ca.issue("other")
    for files, problem in [
        ((tmp_path / "absent",), "--zk-tls-ca: cannot read"),
        ((one.key,), "holds no certificate"),
        ((ca.path, one.cert, other.key), "the key that belongs to it"),
        ((None, *one), "needs --zk-tls-ca"),
        ((ca.path, None, one.key), "needs --zk-tls-cert"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            ZooKeeperAccess.load(None, *files)
