"""The guard and the log of refusals, around an app of the test's own."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from hasched.api.access.authentication import TokenGuard
from hasched.api.access.refusals import LINES_PER_PERIOD, PERIOD_S, RefusalLog
from hasched.api.access.rights import Caller, Rights
from hasched.api.access.tokens import parse_tokens
from hasched.api.routes import strays
from hasched.ha.tasks.status import Report
from tests.api.teams import SCOPES, SECRETS, TOKENS
from tests.scheduler.driver import Cluster


@pytest.fixture
def guarded():
    app = FastAPI()
    for path in ("/v1/later", "/v1/jobs/export", "/v1/jobs/{name}"):
        app.api_route(path, methods=["GET", "HEAD"])(lambda: "done")
    known = SimpleNamespace(current=parse_tokens(TOKENS.encode(), "tokens"))
    return TokenGuard(app, app, known, is_local=False)


def status_of(app, token, path, method="GET"):
    headers = [(b"authorization", f"Bearer {SECRETS[token]}".encode())] if token else []
    scope = {"type": "http", "method": method, "path": path, "query_string": b""}
    sent = []

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope | {"headers": headers}, None, send))
    return sent[0]["status"]


@pytest.mark.parametrize("path", ["/v1/later", "/v1/jobs/export"])
def test_a_route_with_no_rule_needs_admin_even_if_it_looks_like_one_that_has(guarded, path):
    statuses = {token: status_of(guarded, token, path) for token in (None, *SCOPES)}
    assert statuses == dict.fromkeys(SCOPES, 403) | {None: 401, "ops": 200}


def test_head_has_the_rule_of_get(guarded):
    paths = ("/v1/jobs/web@shop", "/v1/jobs/web@blog")
    assert [status_of(guarded, "shop-reader", path, "HEAD") for path in paths] == [200, 403]


def test_a_flood_of_refusals_is_counted_in_full_and_hides_no_other_tokens(guarded):
    logger, registry, clock = Mock(), CollectorRegistry(), Mock(return_value=0)
    app = RefusalLog(guarded, logger, registry, clock)
    for token in [None] * (LINES_PER_PERIOD + 5) + ["ops", "viewer"]:
        status_of(app, token, "/v1/later")
    clock.return_value = PERIOD_S
    status_of(app, None, "/v1/later")

    lines = [(c.kwargs["by"], c.kwargs["earlier_unlogged"]) for c in logger.warning.call_args_list]
    assert lines == [(None, None)] * LINES_PER_PERIOD + [("viewer", None), (None, 5)]
    refused = registry.get_sample_value("hasched_requests_refused_total", {"code": "401"})
    assert refused == LINES_PER_PERIOD + 6


def test_strays_are_listed_by_the_namespace_in_their_ids(monkeypatch):
    cluster = Cluster()
    cluster.report(Report.RUNNING, "web@shop.0.0.old-1-1", "web@blog.0.0.old-1-2", "foreign")
    monkeypatch.setattr(strays, "reading", lambda request: nullcontext(cluster.view))

    def listed(rights):
        request = SimpleNamespace(scope={"caller": Caller("someone", rights)})
        return [(s.job, s.namespace) for s in asyncio.run(strays.list_strays(request)).strays]

    assert listed(Rights("write", frozenset({"shop"}))) == [("web@shop", "shop")]
    assert len(listed(Rights("read"))) == 3
