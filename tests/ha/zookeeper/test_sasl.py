"""SASL, against a ZooKeeper whose JAAS file lists two users."""

import asyncio

import pytest
from click.testing import CliRunner
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from hasched.cli import main
from hasched.errors import InvalidInput
from hasched.ha.log.creation import create_store, protect_store
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import AclDenied, KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.local.zookeeper import ZooKeeperServer

JAAS = """Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required
    user_hasched="our:pass word"
    user_neighbour="theirs";
};
"""
OURS = "hasched:our:pass word"


@pytest.fixture(scope="module")
def sasl_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sasl")
    (directory / "jaas.conf").write_text(JAAS)
    with ZooKeeperServer(
        directory,
        settings=["authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider"],
        jvm_flags=[f"-Djava.security.auth.login.config={directory / 'jaas.conf'}"],
    ) as server:
        yield server


@pytest.fixture
def place(sasl_server, address, runner):
    return ZooKeeperAddress(sasl_server.hosts, address.path)


@pytest.fixture
def holding(tmp_path):
    def holding(sasl, auth=None):
        (tmp_path / "sasl").write_text(sasl)
        (tmp_path / "auth").write_text(auth or "")
        auth_file = tmp_path / "auth" if auth else None
        return ZooKeeperAccess.load(auth_file, sasl_file=tmp_path / "sasl")

    return holding


@pytest.fixture
def run(tmp_path):
    def run(address, login, *command):
        (tmp_path / "login").write_bytes(f"\ufeff# a comment\r\n{login}\r\n".encode())
        words = [*command, "--zk", str(address), "--zk-sasl-file", str(tmp_path / "login")]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


def test_a_store_admits_only_its_sasl_user(place, run):
    assert run(place, OURS, "init").exit_code == 0
    assert run(place, OURS, "state", "verify").exit_code == 0
    assert "ok zookeeper.acls" in " ".join(run(place, OURS, "doctor").stdout.split())

    other = run(place, "neighbour:theirs", "state", "verify")
    assert (other.exit_code, "that is in --zk-sasl-file" in other.stderr) == (1, True)
    anonymous = KazooClient(place.hosts)
    anonymous.start(timeout=60)
    try:
        with pytest.raises(NoAuthError):
            anonymous.get(f"{place.path}/log/0")
    finally:
        anonymous.stop()
        anonymous.close()


def test_a_wrong_password_and_a_server_without_sasl_are_named(place, address, run):
    for where, login in ((place, "hasched:mistyped"), (address, OURS)):
        result = run(where, login, "init")
        assert result.exit_code == 1
        assert "refuses the user or password in --zk-sasl-file, or has no SASL" in result.stderr
        assert login.partition(":")[2] not in result.output


async def test_a_new_connection_logs_in_again(place, holding):
    await create_store(place, access=holding(OURS))
    async with KazooZooKeeper(place.hosts, holding(OURS)) as zk:
        await zk.connect(60)
        dropped = asyncio.Event()
        await zk.get(f"{place.path}/meta", dropped.set)
        zk._cut_connection()
        await asyncio.wait_for(dropped.wait(), 60)
        assert await until_answered(lambda: zk.get(f"{place.path}/meta"), place, 60)


@pytest.mark.parametrize("former", ["world:anyone", "hasched:digest-password"])
async def test_a_store_moves_to_sasl_in_two_rounds(place, holding, tmp_path, former):
    (tmp_path / "former").write_text(former)
    before = ZooKeeperAccess.load(tmp_path / "former" if "digest" in former else None)
    identity, _ = await create_store(place, access=before)
    await protect_store(place, holding(OURS, former))
    assert await protect_store(place, holding(OURS))

    assert await create_store(place, access=holding(OURS)) == (identity, False)
    with pytest.raises(AclDenied):
        await create_store(place, access=before)


@pytest.mark.parametrize("text", ["", "a:hunter2\nb:hunter2", "hunter2", "world:anyone"])
def test_the_file_holds_one_login(holding, text):
    with pytest.raises(InvalidInput, match="--zk-sasl-file") as refusal:
        holding(text)
    assert "hunter2" not in str(refusal.value)


def test_the_password_is_in_no_repr(holding):
    assert "pass word" not in repr(holding(OURS))
