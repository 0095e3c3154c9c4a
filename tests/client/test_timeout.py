"""With every replica stopped, a request is tried for as long as its timeout says."""

import time

import pytest
from click.testing import CliRunner

from hasched import Client, Unavailable
from hasched.cli import main


@pytest.fixture
def slept(monkeypatch):
    """Time passes only by sleeping. The list holds each sleep."""
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(sleeps))
    return sleeps


@pytest.mark.parametrize(
    "call",
    [Client.jobs, Client.pause, lambda c: c.wait("web"), lambda c: next(c.follow_events())],
    ids=["read", "write", "wait", "events"],
)
@pytest.mark.parametrize(("options", "seconds"), [({}, 30), ({"timeout": 7}, 7)])
def test_the_client_tries_for_its_whole_timeout(replicas, slept, call, options, seconds):
    with pytest.raises(Unavailable, match="Connection refused"):
        call(Client([replicas.dead(), replicas.dead()], **options))
    assert seconds <= sum(slept) < seconds + 1


@pytest.mark.parametrize(("flags", "seconds"), [([], 1), (["--timeout", "9s"], 9)])
def test_a_command_gives_up_soon_unless_it_has_a_timeout(replicas, slept, flags, seconds):
    result = CliRunner().invoke(main, ["jobs", "--url", replicas.dead(), *flags])
    assert result.exit_code == 1
    assert "`hasched dev`" in result.stderr
    assert seconds <= sum(slept) < seconds + 1
