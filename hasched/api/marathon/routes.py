"""All of Marathon's routes."""

from hasched.api.marathon import apps, deployments, events, groups, info, pods, tasks

# An app's ID may hold slashes, so a router with a longer path under `/v2/apps` goes before `apps`.
ROUTERS = (
    info.router,
    events.router,
    tasks.router,
    apps.router,
    groups.router,
    pods.router,
    deployments.router,
)
