import pytest
from click.testing import CliRunner

from hasched.cli import main
from tests.client.scripted import Replicas


@pytest.fixture
def replicas():
    with Replicas() as started:
        yield started


@pytest.fixture
def invoke(replicas):
    """Runs a command in this process. With no `server`, it finds only a closed port."""

    def run(*arguments, server=None, stdin=None):
        env = {"HASCHED_URL": server.url if server else replicas.dead(), "FORCE_COLOR": None}
        words = list(map(str, arguments))
        return CliRunner().invoke(main, words, input=stdin, env=env, catch_exceptions=False)

    return run
