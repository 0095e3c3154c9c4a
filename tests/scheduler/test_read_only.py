"""No GET changes anything that the scheduler stores or remembers."""

import contextlib
from collections import deque
from types import SimpleNamespace
from typing import get_args

import pytest
from fastapi import FastAPI
from google.protobuf.message import Message
from pydantic import BaseModel

from hasched.api.access.rights import ADMIN, Caller
from hasched.api.problems import answer_errors_with_problems
from hasched.api.routes import discovery, hosts, jobs, messages, metrics, namespaces, tasks, why
from hasched.documents import WaitReason
from hasched.ha.mesos.interface import NoStream
from hasched.proto.store_pb2 import Heartbeat
from hasched.scheduler.scheduler import Scheduler
from hasched.server.agent_list import AgentListCache
from hasched.server.metrics import Metrics
from tests.scheduler import waiting_jobs


@pytest.fixture(scope="module")
def app():
    """Every route that reads the leader's scheduler."""
    app = FastAPI()
    for routes in (jobs, why, tasks, messages, hosts, discovery, namespaces):
        app.include_router(routes.router)
    answer_errors_with_problems(app)
    app.state.paths = [path for path, ways in app.openapi()["paths"].items() if "get" in ways]
    return app


def contents(value, seen):
    """All the data that can be reached from a value, with the order of each mapping."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, Message):
        return value.SerializeToString()
    if callable(value) or isinstance(value, BaseModel) or id(value) in seen:
        return type(value)
    seen[id(value)] = value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [contents(each, seen) for each in value]
    items = list(value.items()) if isinstance(value, dict) else []
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return contents([items, [(name, getattr(value, name)) for name in names]], seen)


async def get(app, path):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}
    await app({**scope, "caller": Caller("", ADMIN), "asgi": {"spec_version": "2.4"}}, None, send)
    return sent[0]["status"]


async def get_everything(app, scheduler):
    @contextlib.asynccontextmanager
    async def reading():
        yield scheduler.view

    async def no_master(_call):
        raise NoStream("there is no master")

    controller = SimpleNamespace(reading=reading, webhooks=SimpleNamespace(now=0))
    leader = SimpleNamespace(controller=controller, heartbeat=Heartbeat())
    dependencies = SimpleNamespace(masters=None)
    app.state.replica = SimpleNamespace(leader=leader, trouble=None, dependencies=dependencies)
    app.state.agent_list = AgentListCache(no_master)
    task_id = next(iter(scheduler.view.state.attempts), "none")
    paths = [path.format(name="job", number=1, task_id=task_id) for path in app.state.paths]
    statuses = {path: await get(app, path) for path in paths}
    assert statuses["/v1/jobs/job/why"] == statuses["/v1/jobs"] == statuses["/v1/agents"] == 200
    assert await metrics._of_work(leader, Metrics(), Caller("", ADMIN))


@pytest.mark.parametrize("reason", get_args(WaitReason))
async def test_no_get_changes_the_scheduler(app, cluster, reason):
    getattr(waiting_jobs, reason)(cluster)
    view = cluster.view
    cluster.state.index.totals.by_namespace()  # the sums are brought up to date by any reader
    # One that has yet to step has empty caches, which a GET would be the first to fill.
    fresh = Scheduler(cluster.state, view.identity, view.epoch + 1, view.limits, cluster.policy)
    for scheduler in (cluster.scheduler, fresh):
        before = contents(scheduler, {})
        await get_everything(app, scheduler)
        assert contents(scheduler, {}) == before


async def test_a_get_that_shared_the_steps_cache_would_be_noticed(app, cluster, monkeypatch):
    waiting_jobs.needs(cluster)
    view = cluster.view
    fresh = Scheduler(cluster.state, view.identity, view.epoch + 1, view.limits, cluster.policy)
    monkeypatch.setattr(Scheduler, "view", property(lambda self: self._txn.view))
    before = contents(fresh, {})
    await get_everything(app, fresh)
    assert contents(fresh, {}) != before
