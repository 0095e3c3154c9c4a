"""The command, on real ZooKeeper, with a Marathon and a master whose answers the test sets."""

import asyncio
import json
import os
from contextlib import closing

import pytest
from click.testing import CliRunner

from hasched.backup.commands import StoreLocation, read_store, verify_store
from hasched.cli import main
from hasched.ha.log.creation import create_store
from hasched.ha.log.layout import Store
from hasched.ha.zookeeper.access import ANONYMOUS
from hasched.migrate import saved, steps
from hasched.migrate.mesos import Master
from hasched.proto import operator_pb2
from tests.ha.log.writer import Crash, Link, crash
from tests.migrate.marathon import Api, documents
from tests.migrate.test_planning import Site

pytestmark = pytest.mark.long


class World(Site):
    """`script` has what happens after each of the command's readings of Marathon, in turn."""

    def __init__(self, address):
        super().__init__()
        self.address, self.script, self.overrides, self.authorizations = address, [], {}, set()
        self.api, self.is_up, self.is_subscribed = Api(self._answer), True, True
        self.api.start()

    def _answer(self, path, headers):
        self.authorizations.add(headers["Authorization"])
        if path in self.overrides or not self.is_up:
            return self.overrides.get(path, (503, ""))
        document = documents("id", self.instances, self.definitions, self.deployments)[path]
        if path == "/v2/info":
            document["zookeeper_config"]["zk_session_timeout"] = 0
        if path == "/v2/deployments" and self.script:
            self.script.pop(0)()
        return 200, document

    def stop(self):
        self.is_up = self.is_subscribed = False

    def framework(self):
        return operator_pb2.Framework(framework_info=self.info, active=self.is_subscribed)

    def migrate(self, *more, url=None, answer=None):
        places = ["--zk", str(self.address), "--master", self.api.url, "--insecure-open-store"]
        words = ["migrate", "marathon", url or self.api.url, *places, *more]
        return CliRunner().invoke(main, words, input=answer, catch_exceptions=False)

    def stored(self):
        location = StoreLocation(self.address, ANONYMOUS, 60)
        assert asyncio.run(verify_store(location)).damage == []
        return asyncio.run(read_store(location)).load()


@pytest.fixture
def world(address, monkeypatch):
    async def framework(*_):
        return world.framework()

    async def listing(*_):
        world.listing.framework = world.framework()
        return world.listing

    world = World(address)
    monkeypatch.setattr(Master, "framework", framework)
    monkeypatch.setattr(Master, "listing", listing)
    monkeypatch.setattr(steps, "POLL_S", 0.005)
    monkeypatch.setattr(steps, "MIN_QUIET_S", 0.02)
    with closing(world.api):
        yield world


def nothing():
    pass


def test_a_dry_run_a_refusal_and_a_no_write_nothing(world, operator):
    dry = world.migrate("--dry-run", "--json")
    assert (dry.exit_code, json.loads(dry.stdout)["plan"]["apps"][0]["tasks"]) == (0, 2)
    assert "not confirmed" in world.migrate(answer="n\n").stderr
    world.info.checkpoint = False
    for flag in ("--dry-run", "--yes"):
        refused = world.migrate(flag)
        assert (refused.exit_code, "no checkpointing" in refused.stderr) == (1, True)
        assert "stop Marathon" not in refused.output
    assert not operator.exists(world.address.path.rpartition("/")[0])


def test_a_change_while_it_waits_is_in_the_store(world, operator):
    world.script = [nothing, lambda: world.definitions[0].update(instances=3), world.stop]
    result = world.migrate("--yes")
    assert result.exit_code == 0, result.output
    assert "2/3" in result.stdout.partition("Changed meanwhile")[2]
    assert world.stored().jobs["shop_web"].instances == 3
    assert saved.NODE not in operator.get_children(world.address.path)
    assert "is done already" in world.migrate("--yes").stdout
    world.is_up = True
    assert "from an earlier migration" in world.migrate("--yes").stderr


def test_a_marathon_that_is_stopped_during_a_deployment_must_be_started_again(world, operator):
    world.script = [lambda: world.deployments.append({"id": "d-1"}), nothing, world.stop]
    first, second = world.migrate("--yes"), world.migrate("--yes")
    assert "Do NOT stop Marathon yet" in first.stderr
    for result in (first, second):
        assert (result.exit_code, "start it again" in result.stderr) == (1, True)
    assert operator.get_children(world.address.path) == [saved.NODE]


@pytest.mark.parametrize("sign", ["It still runs", "does not lead still runs", "Mesos shows"])
def test_no_store_is_made_while_any_marathon_runs(world, operator, sign):
    def half_stop():
        world.is_up, world.is_subscribed = sign == "It still runs", sign == "Mesos shows"
        world.overrides = {"/ping": (200, b"pong")} if "lead" in sign else {}

    world.script = [half_stop]
    result = world.migrate("--yes", "--timeout", "0.1s")
    assert (result.exit_code, sign in result.stderr.splitlines()[-1]) == (1, True)
    assert operator.get_children(world.address.path) == [saved.NODE]

    world.stop()
    world.overrides = {}
    assert "this is what it held at" in world.migrate("--yes").stderr
    assert len(world.stored().attempts) == 2


def test_a_store_is_never_replaced(world):
    asyncio.run(create_store(world.address))
    assert "there is a store at" in world.migrate("--dry-run").stderr


@pytest.mark.parametrize(
    ("path", "answer", "expected"),
    [
        ("/v2/info", (401, ""), "--marathon-credentials-file must name"),
        ("/v2/info", (404, ""), "give the URL of Marathon itself"),
        ("/v2/info", (503, ""), "Marathon must run when a migration begins"),
        ("/v2/info", (200, b"<html>"), "not with JSON"),
        ("/v2/info", (200, {}), "gives no frameworkId"),
        ("/v2/info", (200, {"buildref": "hasched-1"}), "is hasched's own API"),
        ("/v2/tasks", (200, []), "does not answer as Marathon 1.4 or later does: tasks"),
    ],
)
def test_an_answer_that_is_not_marathons_is_named(world, path, answer, expected):
    world.overrides[path] = answer
    result = world.migrate("--yes")
    assert result.exit_code
    assert expected in result.stderr


@pytest.mark.parametrize(("line", "sent"), [("\ufeffa:b\r\n", "Basic YTpi"), ("t\n", "token=t")])
def test_credentials_come_from_a_file_and_never_from_the_url(world, tmp_path, line, sent):
    (file := tmp_path / "credentials").write_text(line)
    assert world.migrate("--dry-run", "--marathon-credentials-file", str(file)).exit_code == 0
    assert world.authorizations == {sent}
    refused = world.migrate("--dry-run", url=world.api.url.replace("//", "//a:hunter2@"))
    assert (refused.exit_code, "hunter2" in refused.output) == (2, False)


def test_root_is_warned_of_unless_the_replicas_will_allow_it(world):
    world.info.user = "root"
    assert "with --allow-root, for /shop/web" in world.migrate("--dry-run").stderr
    assert "--allow-root" not in world.migrate("--dry-run", "--allow-root").stderr


async def test_a_saved_reading_is_whole_wherever_the_next_save_is_interrupted(zk, address):
    first, second = Site().reading(), Site(env={"A": os.urandom(200_000).hex()}).reading()
    whole = saved.SavedReading(Store(zk, address.path))
    await whole.save(first)
    for writes in range(3):  # two chunks, and their name
        link = Link(zk)
        link.faults += [None] * writes + [crash]
        with pytest.raises(Crash):
            await saved.SavedReading(Store(link, address.path)).save(second)
        assert await whole.load() == first
    await whole.save(second)
    assert await whole.load() == second
    assert len(await zk.children(f"{address.path}/{saved.NODE}")) == 2
