"""How files, secrets and credentials reach a container that no shell of ours starts."""

import base64
import json
from unittest.mock import Mock

import pytest

from hasched.api.routes.downloads import download
from hasched.scheduler.mesos.offers import read_offer
from hasched.scheduler.model import effects
from hasched.server.downloads import KEPT_FOR_S, Downloads
from tests.scheduler.mesos.launches import FRAMEWORK, ROOMY, launch, translate

DOCKER = {"image": "registry.test:5000/web"}
FILES = {"app.conf": "plain text", "key": {"secret": "value", "executable": True}}


class Replica:
    def __init__(self):
        self.downloads = Downloads("http://replica")
        self.attempts = {}

    def launch(self, decided, value="hunter2"):
        self.attempts[decided.attempt.id] = decided.attempt
        accept = effects.Accept(read_offer(ROOMY), [decided], [])
        [call] = translate([accept], FRAMEWORK, "framework", {"value": value}, self.downloads)
        return call.accept.operations[0].launch.task_infos[0]

    def fetch(self, command, now=0):
        """By path, in the fetcher's order: the content, or None if it is refused."""
        tickets = {uri.output_file: uri.value.rpartition("/")[2] for uri in command.uris}
        return {path: self.downloads.take(t, now, self.attempts) for path, t in tickets.items()}


@pytest.fixture
def replica():
    return Replica()


def test_a_docker_launch_holds_no_secret_and_each_of_its_urls_works_once(replica):
    container = DOCKER | {"pull_secret": "value"}
    decided = launch(container=container, files=FILES, secrets={"LOGIN": "value"})
    task = replica.launch(decided, "ann:hunter2")

    auth = base64.b64encode(b"ann:hunter2")
    assert b"hunter2" not in task.SerializeToString()
    assert auth not in task.SerializeToString()
    assert replica.fetch(task.command) == {
        ".docker/config.json": json.dumps(
            {"auths": {"registry.test:5000": {"auth": auth.decode()}}}
        ),
        ".docker/secrets.env": "LOGIN=ann:hunter2\n",
        "app.conf": "plain text",
        "key": "ann:hunter2",
    }
    assert set(replica.fetch(task.command).values()) == {None}
    parameters = {each.key: each.value for each in task.container.docker.parameters}
    assert parameters["env-file"] == ".docker/secrets.env"


async def test_the_route_answers_once(replica):
    [uri] = replica.launch(launch(container=DOCKER, files={"a": "é\r\n"})).command.uris
    request = Mock()
    served = request.app.state.replica
    served.application, served.log.state = replica, replica
    served.dependencies.wall_clock = lambda: 0

    first, second = [await download(request, uri.value.rpartition("/")[2]) for _ in range(2)]
    assert (first.status_code, first.body, second.status_code) == (200, "é\r\n".encode(), 404)


def test_secrets_are_fetched_first_and_other_files_last(replica):
    archive = {"uri": "https://files.test/app.tgz", "output_file": "app.tgz"}
    task = replica.launch(launch(container=DOCKER, files=FILES, fetch=[archive]))

    assert [(uri.output_file, uri.executable, uri.extract) for uri in task.command.uris] == [
        ("key", True, False),
        ("app.tgz", False, True),
        ("app.conf", False, False),
    ]


@pytest.mark.parametrize(("ended_at", "now"), [(0, KEPT_FOR_S + 1), (1, 2)])
def test_a_url_expires_and_ends_with_its_task(replica, ended_at, now):
    task = replica.launch(decided := launch(container=DOCKER, files=FILES))
    decided.attempt.ended_at = ended_at
    assert set(replica.fetch(task.command, now).values()) == {None}


@pytest.mark.parametrize(("command", "downloads"), [("serve", 0), (["serve"], 2), (None, 2)])
def test_the_mesos_runtime_downloads_only_if_its_image_may_lack_a_shell(
    replica, command, downloads
):
    container = DOCKER | {"runtime": "mesos"}
    task = replica.launch(launch(container=container, command=command, files=FILES))

    assert len(task.command.uris) == downloads
    assert "hunter2" not in str(task.command.arguments)


def test_a_task_that_joins_an_executor_repeats_its_urls_and_does_not_revive_them(replica):
    keys = {"command": None, "executor": {"command": "work", "shared": True}}
    first, second = (launch(rank, container=DOCKER, files=FILES, **keys) for rank in (0, 1))
    first.attempt.executor_id = second.attempt.executor_id = "executor"
    second.attempt.joined_executor = True

    started = replica.launch(first).executor.command
    assert replica.fetch(started) == {"key": "hunter2", "app.conf": "plain text"}
    assert replica.launch(second).executor.command == started
    assert set(replica.fetch(started).values()) == {None}


@pytest.mark.parametrize(
    ("image", "value", "auths"),
    [
        ("shop/web:1", "a:b:c", {"https://index.docker.io/v1/": {"auth": "YTpiOmM="}}),
        ("docker.io/shop/web", "a:b", {"https://index.docker.io/v1/": {"auth": "YTpi"}}),
        ("localhost/web", "a:b", {"localhost": {"auth": "YTpi"}}),
        (
            "web",
            json.dumps({"auths": {"r.test": {"auth": "YTpi", "x": 1}}, "credsStore": "program"}),
            {"r.test": {"auth": "YTpi"}},
        ),
    ],
)
def test_docker_gets_the_credentials_and_nothing_else(replica, image, value, auths):
    task = replica.launch(launch(container={"image": image, "pull_secret": "value"}), value)
    assert json.loads(replica.fetch(task.command)[".docker/config.json"]) == {"auths": auths}


@pytest.mark.parametrize(
    ("keys", "value", "advice"),
    [
        *(
            ({"container": DOCKER | {"pull_secret": "value"}}, value, "USER:PASSWORD")
            for value in ("hunter2", "{hunter2", '{"auths": {"hunter2": {}}}', '{"auths": 1}')
        ),
        *(
            ({"container": DOCKER, "secrets": {"A": "value"}}, value, "`files`")
            for value in ("hunter2\nLD_PRELOAD=x", "hunter2\r", "hunter2" * 10_000)
        ),
    ],
    ids=range(7),
)
def test_a_value_that_docker_would_misread_fails_the_task_and_is_not_shown(
    replica, keys, value, advice
):
    task = replica.launch(launch(assigned={"http": 31000}, **keys), value)

    assert advice in task.command.value
    assert not task.HasField("container")
    assert b"hunter2" not in task.SerializeToString()
