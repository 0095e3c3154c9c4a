"""An executor's connection to an agent that speaks only TLS."""

import contextlib
import socket
import ssl

import pytest

from hasched.errors import InvalidInput, Unavailable
from hasched.executor.agent import Agent
from hasched.ha.executor.settings import read_settings
from hasched.proto.executor_pb2 import Call, Event
from tests.executor.scripted_agent import ScriptedAgent
from tests.executor.test_serve import ENVIRONMENT
from tests.ha.mesos.authority import Authority

pytestmark = pytest.mark.filterwarnings("error::urllib3.exceptions.InsecureRequestWarning")


class Subscribed(Exception):
    pass


def stop_once_subscribed(event):
    assert event.type == Event.SUBSCRIBED
    raise Subscribed


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ca.pem")


def talk(tls, **variables):
    """Subscribes and makes a call."""
    with contextlib.closing(ScriptedAgent(tls)) as scripted:
        environment = {f"LIBPROCESS_SSL_{name}": str(value) for name, value in variables.items()}
        environment |= ENVIRONMENT | {
            "LIBPROCESS_SSL_ENABLED": "true",
            "MESOS_AGENT_ENDPOINT": scripted.endpoint,
            "MESOS_EXECUTOR_AUTHENTICATION_TOKEN": "sesame",
        }
        agent = Agent(read_settings(environment))
        with pytest.raises(Subscribed):
            agent.follow(Call.Subscribe, stop_once_subscribed)
        assert agent.send(Call(type=Call.MESSAGE, message={"data": b"hello"}))
        assert scripted.authorizations == {"Bearer sesame"}


def test_as_in_mesos_the_agent_is_not_verified_by_default(authority):
    talk(authority.serving("elsewhere.test", like_mesos=True))


def test_the_agent_is_verified_by_its_name_or_on_request_by_its_address(authority):
    verifying = {"VERIFY_SERVER_CERT": 1, "CA_FILE": authority.path}
    talk(authority.serving(socket.getnameinfo(("127.0.0.1", 0), 0)[0]), **verifying)
    talk(authority.serving("127.0.0.1"), HOSTNAME_VALIDATION_SCHEME="openssl", **verifying)
    with pytest.raises(Unavailable, match=r"not trusted.*LIBPROCESS_SSL_"):
        talk(authority.serving("elsewhere.test"), **verifying)


def test_a_client_certificate_is_shown(authority, tmp_path):
    tls, own = authority.serving(), authority.issue(tmp_path / "own.pem")
    authority.ca.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    talk(tls, CERT_FILE=own, KEY_FILE=own)


def test_a_missing_file_is_named(authority, tmp_path):
    with pytest.raises(InvalidInput, match="LIBPROCESS_SSL_CA_FILE"):
        talk(authority.serving(), VERIFY_CERT=1, CA_FILE=tmp_path / "missing")
