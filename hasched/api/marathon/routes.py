"""All of Marathon's routes."""

from hasched.api.marathon import apps, deployments, groups, pods

# An app's ID may hold slashes, so a router with a longer path under `/v2/apps` goes before `apps`.
ROUTERS = (
    apps.router,
    groups.router,
    pods.router,
    deployments.router,
)
