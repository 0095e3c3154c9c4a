"""Each route's rule: the scope that it needs, and what it acts on. A route with none needs admin.

A name or an ID says which namespace its object is stored in. So a rule is checked with no look at
the store, and the answer for another team's object is the same whether or not that exists.
"""

from enum import Enum, auto
from typing import NamedTuple

from hasched.api.access.rights import Scope
from hasched.ha.election.http_peers import PRESENCE_PATH


class Subject(Enum):
    NAME = auto()  # the job or secret in the path
    JOB_FILE = auto()  # the job in the path, whose namespace may be left to the body
    TASK = auto()  # the task whose ID is in the path
    VOLUME = auto()  # the volume whose ID is in the path
    NAMESPACE = auto()  # the namespace in the path
    # These two filter by `Caller.lists`, and differ only if no namespace is chosen. The rows of a
    # list have short names, so it then keeps to `default`, where a short name is looked up.
    LIST = auto()
    OVERVIEW = auto()  # it then has all that the caller may read
    # A route of `/v2`, whose clients cannot name a namespace. It acts in one, which is the token's
    # if it has just one, and otherwise `default`.
    MARATHON = auto()
    SHARED = auto()  # nothing of any namespace
    CLUSTER = auto()  # every namespace at once, so a token of some namespaces is refused


class Rule(NamedTuple):
    scope: Scope | None  # None needs no token
    subject: Subject


CLOSED = Rule("admin", Subject.CLUSTER)

_ROUTES = {
    Rule(None, Subject.SHARED): (
        "GET /",
        "GET /dashboard/{name}",
        "GET /downloads/{ticket}",
        "GET /healthz",
        "GET /ping",
        "GET /readyz",
        f"GET {PRESENCE_PATH}",
    ),
    Rule("read", Subject.SHARED): (
        "GET /openapi.json",
        "GET /v1/cluster",
        "GET /v1/cluster/epochs",
        "GET /v1/schema/job",
        "GET /v2/info",
        "GET /v2/leader",
    ),
    Rule("read", Subject.OVERVIEW): (
        "GET /metrics",
        "GET /v1/agents",
        "GET /v1/audit",
        "GET /v1/cluster/drains",
        "GET /v1/cluster/totals",
        "GET /v1/namespaces",
        "GET /v1/strays",
    ),
    Rule("read", Subject.LIST): (
        "GET /v1/discovery",
        "GET /v1/events",
        "GET /v1/events/recent",
        "GET /v1/jobs",
        "GET /v1/secrets",
        "GET /v1/volumes",
    ),
    Rule("read", Subject.NAME): (
        "GET /v1/jobs/{name}",
        "GET /v1/jobs/{name}/runs",
        "GET /v1/jobs/{name}/runs/{number}",
        "GET /v1/jobs/{name}/tasks",
        "GET /v1/jobs/{name}/versions",
        "GET /v1/jobs/{name}/why",
        "GET /v1/secrets/{name}",
    ),
    # A POST only because it has a body. It changes nothing, and shows no more than a read does.
    Rule("read", Subject.JOB_FILE): ("POST /v1/jobs/{name}/plan",),
    Rule("read", Subject.TASK): (
        "GET /v1/tasks/{task_id}",
        "GET /v1/tasks/{task_id}/messages",
        "GET /v1/tasks/{task_id}/output",
    ),
    Rule("read", Subject.NAMESPACE): ("GET /v1/namespaces/{name}",),
    Rule("read", Subject.CLUSTER): (
        "GET /v1/cluster/checks",
        "GET /v1/webhooks",
        "GET /v1/webhooks/{name}",
    ),
    Rule("write", Subject.JOB_FILE): ("PUT /v1/jobs/{name}",),
    Rule("write", Subject.NAME): (
        "DELETE /v1/jobs/{name}",
        "POST /v1/jobs/{name}/backfill",
        "POST /v1/jobs/{name}/backfill/cancel",
        # It changes nothing, but would tell a reader whether a guess at a parameter is right.
        "POST /v1/jobs/{name}/backfill/plan",
        "POST /v1/jobs/{name}/mark-succeeded",
        "POST /v1/jobs/{name}/promote",
        "POST /v1/jobs/{name}/restart",
        "POST /v1/jobs/{name}/retry",
        "POST /v1/jobs/{name}/rollback",
        "POST /v1/jobs/{name}/runs",
        "POST /v1/jobs/{name}/scale",
        "POST /v1/jobs/{name}/start",
        "POST /v1/jobs/{name}/stop",
        "POST /v1/jobs/{name}/trigger",
        "DELETE /v1/secrets/{name}",
        "POST /v1/secrets/{name}/rotate",
        "PUT /v1/secrets/{name}",
    ),
    Rule("write", Subject.TASK): (
        "POST /v1/tasks/{task_id}/abandon",
        "POST /v1/tasks/{task_id}/kill",
        "POST /v1/tasks/{task_id}/messages",
    ),
    Rule("write", Subject.VOLUME): ("POST /v1/volumes/{volume_id}/purge",),
    Rule("read", Subject.MARATHON): (
        "GET /v2/apps",
        "GET /v2/apps/",
        "GET /v2/apps/{path:path}",
        "GET /v2/apps/{path:path}/versions",
        "GET /v2/apps/{path:path}/versions/{version}",
        "GET /v2/deployments",
        "GET /v2/deployments/",
        "GET /v2/apps/{path:path}/tasks",
        "GET /v2/apps/{path:path}/tasks/",
        "GET /v2/events",
        "GET /v2/queue",
        "GET /v2/queue/",
        "GET /v2/tasks",
        "GET /v2/tasks/",
        "GET /v2/groups",
        "GET /v2/groups/{path:path}",
        "GET /v2/pods",
        "GET /v2/pods/{path:path}",
    ),
    Rule("write", Subject.MARATHON): (
        *(f"{method} /v2/apps" for method in ("PATCH", "POST", "PUT")),
        *(f"{method} /v2/apps/" for method in ("PATCH", "POST", "PUT")),
        *(f"{method} /v2/apps/{{path:path}}" for method in ("DELETE", "PATCH", "PUT")),
        "POST /v2/apps/{path:path}/restart",
        "DELETE /v2/deployments/{deployment_id}",
        *(f"{method} /v2/groups" for method in ("DELETE", "POST", "PUT")),
        *(f"{method} /v2/groups/{{path:path}}" for method in ("DELETE", "PATCH", "POST", "PUT")),
        "DELETE /v2/apps/{path:path}/tasks",
        "DELETE /v2/apps/{path:path}/tasks/",
        "DELETE /v2/apps/{path:path}/tasks/{task_id}",
        "DELETE /v2/pods/{path:path}::instances",
        "DELETE /v2/pods/{path:path}::instances/{task_id}",
        "DELETE /v2/queue/{path:path}/delay",
        "POST /v2/tasks/delete",
        "POST /v2/pods",
        "POST /v2/pods/",
        *(f"{method} /v2/pods/{{path:path}}" for method in ("DELETE", "PUT")),
    ),
    Rule("admin", Subject.NAMESPACE): (
        "DELETE /v1/namespaces/{name}",
        "POST /v1/namespaces/{name}/plan",
        "PUT /v1/namespaces/{name}",
    ),
    Rule("admin", Subject.CLUSTER): (
        "GET /v1/cluster/backup",
        "POST /v1/cluster/drain",
        "POST /v1/cluster/handover",
        "POST /v1/cluster/pause",
        "POST /v1/cluster/rekey-secrets",
        "POST /v1/cluster/reset-framework",
        "POST /v1/cluster/resume",
        "POST /v1/cluster/teardown",
        "POST /v1/cluster/teardown-framework",
        "POST /v1/cluster/undrain",
        "POST /v1/strays/adopt",
        "POST /v1/strays/kill",
        "DELETE /v2/leader",
        # Whoever defines a webhook chooses an address for the leader to call.
        "DELETE /v1/webhooks/{name}",
        "POST /v1/webhooks/{name}/test",
        "PUT /v1/webhooks/{name}",
    ),
}
RULES = {route: rule for rule, routes in _ROUTES.items() for route in routes}


def rule_for(method: str, template: str) -> Rule:
    return RULES.get(f"{'GET' if method == 'HEAD' else method} {template}", CLOSED)
