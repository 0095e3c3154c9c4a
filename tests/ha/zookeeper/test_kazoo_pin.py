"""Why kazoo is pinned: `_ConnectHook` patches its private `_connect`.

Before moving the pin, run this folder's tests. If a gap that is shown here has closed, use the
public call instead.
"""

import inspect
from importlib.metadata import version
from pathlib import Path

from kazoo.client import KazooClient
from kazoo.protocol.connection import ConnectionHandler
from kazoo.protocol.states import KeeperState
from kazoo.retry import KazooRetry

from hasched.local.processes import wait_for


def test_the_installed_kazoo_is_the_pinned_one():
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    assert f'"kazoo=={version("kazoo")}"' in project


def test_the_patched_method_has_the_signature_that_the_hook_replaces():
    parameters = inspect.signature(ConnectionHandler._connect).parameters
    assert list(parameters) == ["self", "host", "hostip", "port"]


def test_kazoo_has_no_public_name_for_the_negotiated_session_timeout(operator):
    assert [name for name in dir(operator) if "timeout" in name] == ["_session_timeout"]


def test_kazoo_gives_up_for_good_after_a_refused_login(server):
    """A replica must keep trying, since an operator may be changing the servers' passwords."""
    states = []
    client = KazooClient(
        server.hosts,
        auth_data=[("no-such-scheme", "user:password")],
        connection_retry=KazooRetry(max_tries=-1, delay=0.01),
    )
    client.add_listener(lambda _: states.append(client.client_state))
    client.start_async()
    try:
        wait_for(lambda: KeeperState.AUTH_FAILED in states, "the login to be refused")
        assert client._connection.connection_stopped.wait(60)
    finally:
        client.stop()
        client.close()
