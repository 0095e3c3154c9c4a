"""Builds the FastAPI app: the routes, behind the origin check, the token check and forwarding."""

import asyncio

from fastapi import FastAPI

from hasched.api import dashboard
from hasched.api.access.authentication import TokenGuard
from hasched.api.access.credentials import Credentials
from hasched.api.access.origin import OriginGuard
from hasched.api.forwarding import Forwarding
from hasched.api.marathon.errors import MarathonErrors, answer_refusals
from hasched.api.marathon.routes import ROUTERS as MARATHON_ROUTERS
from hasched.api.problems import answer_errors_with_problems
from hasched.api.routes import (
    audit,
    backup,
    checks,
    cluster,
    discovery,
    downloads,
    events,
    hosts,
    jobs,
    messages,
    metrics,
    namespaces,
    plan,
    runs,
    secrets,
    tasks,
    webhooks,
    why,
)
from hasched.api.server import openapi
from hasched.api.settings import Settings
from hasched.server.agent_list import AgentListCache
from hasched.server.application import JobReplica


def create_app(
    replica: JobReplica,
    settings: Settings,
    port: int,
    credentials: Credentials,
    closing: asyncio.Future[None],
) -> FastAPI:
    """`closing` ends the open streams, for which the server would otherwise wait for ever."""
    app = FastAPI(
        title="hasched",
        description=openapi.DESCRIPTION,
        generate_unique_id_function=lambda route: route.name,
        version=replica.dependencies.me.version,
        # Both pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.replica = replica
    app.state.settings = settings
    app.state.credentials = credentials
    app.state.closing = closing
    app.state.agent_list = AgentListCache(replica.dependencies.masters.operator_call)
    for routes in (
        jobs,
        plan,
        runs,
        why,
        tasks,
        messages,
        hosts,
        namespaces,
        secrets,
        webhooks,
        cluster,
        checks,
        backup,
        events,
        audit,
        metrics,
        discovery,
        downloads,
        openapi,
        dashboard,
    ):
        app.include_router(routes.router)
    for router in MARATHON_ROUTERS:
        app.include_router(router)
    answer_errors_with_problems(app)
    answer_refusals(app)
    openapi.complete_openapi(app, has_tokens=credentials.tokens is not None)
    # Middleware runs from the last added to the first.
    app.add_middleware(Forwarding, replica=replica, tls=credentials.peer_tls)
    app.add_middleware(
        TokenGuard, api=app, known=credentials.tokens, is_local=settings.uses_local_token
    )
    app.add_middleware(OriginGuard, hosts=settings.own_hosts(port))
    app.add_middleware(MarathonErrors)
    return app
