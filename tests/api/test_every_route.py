"""Tries every route of the app with every kind of token, on every team's objects.

What is expected is worked out here from the route's form, and not from the product's rules. A new
route fails until it has a rule, and until `objects` knows what its parameters stand for.
"""

import re
from unittest.mock import Mock

import pytest
from fastapi.routing import iter_route_contexts

from hasched.api.access.credentials import Credentials
from hasched.api.access.rules import RULES
from hasched.api.server.app import create_app
from hasched.api.settings import Settings
from hasched.spec.names import full_name, short_name
from tests.api.teams import MARKS, SCOPES, service_of, teams_in

OPEN = {"/", "/dashboard/{name}", "/healthz", "/ping", "/readyz", "/v1/cluster/presence"}
OPEN |= {"/downloads/{ticket}"}  # the ticket is its credential
FOR_ADMIN = re.compile(
    "GET /v1/cluster/backup|(?!GET)[A-Z]+ /v1/(cluster|strays|namespaces|webhooks)/.*"
)
CLUSTER_WIDE = {"GET /v1/cluster/checks", "GET /v1/webhooks", "GET /v1/webhooks/{name}"}
# These show nothing that belongs to a namespace, so they take `?namespace=` and ignore it.
OF_NO_TEAM = {"/openapi.json", "/v1/cluster", "/v1/cluster/epochs", "/v1/schema/job"}
# These have no team's mark in them. test_rights.py and test_guard.py test them.
UNMARKED = {"/v1/agents", "/v1/cluster/totals", "/v1/namespaces", "/v1/strays"}
# Their rows have short names, which a program that knows no namespaces takes for `default`'s.
LISTS = {f"/v1/{n}" for n in ("jobs", "events", "events/recent", "discovery", "volumes", "secrets")}
BODIES = {
    "scale": {"instances": 0},
    "messages": {"text": "hello"},
    "mark-succeeded": {"ranks": [0]},
}
RANGE = {"from": "2024-03-01", "to": "2024-03-02"}


def routes_of_the_app():
    settings = Settings.load({"zk": "zk://127.0.0.1/x", "master": "http://127.0.0.1:5050"}, None)
    replica = Mock()
    replica.dependencies.me.version = "1"
    app = create_app(replica, settings, 8470, Credentials(settings, Mock()), Mock())
    routes = iter_route_contexts(app.routes)
    return sorted({f"{m} {route.path}" for route in routes for m in route.methods - {"HEAD"}})


ROUTES = routes_of_the_app()
# test_marathon.py tries those of /v2.
V1_ROUTES = [r for r in ROUTES if r.split()[1] not in OPEN and " /v2/" not in r]


def may_read(token, namespace):
    return namespace in (SCOPES[token].partition(":")[2] or ",".join(MARKS)).split(",")


def may_write(token, namespace):
    return may_read(token, namespace) and not SCOPES[token].startswith("read")


def changes(route):
    return not route.startswith("GET") and not route.endswith("}/plan")


def objects(route, namespace, team):
    """The team's objects that the route's path can name, and one that does not exist."""
    match re.match(r"\S+ /v1/(\w+)/\{\w+\}(/[\w-]+)*(/\{number\})?$", route).group(1):
        case "jobs":
            return team.jobs[1:] if "/runs" in route else team.jobs, full_name(namespace, "absent")
        case "tasks":
            return team.tasks, f"{full_name(namespace, 'absent')}.0.0.store-1-1"
        case "volumes":
            return [team.volume], f"{full_name(namespace, 'absent')}.0.store-1-1"
        case "secrets":
            return [team.secret], full_name(namespace, "absent")
        case "namespaces":
            return [namespace], None
    raise AssertionError(f"say here what {route} acts on")


def spellings(route, namespace, name):
    """Each way to name the object, as a request and a body. Some claim another namespace."""

    def request(name, query=""):
        return re.sub(r"\{\w+\}", name, route.replace("{number}", "1")) + query

    body = BODIES.get(route.rpartition("/")[2])
    if is_job_file := route in ("PUT /v1/jobs/{name}", "POST /v1/jobs/{name}/plan"):
        body = service_of(namespace) | {"env": {}}
    elif route.endswith(("/backfill", "/backfill/plan")):
        body = RANGE
    elif "/secrets/" in route and not route.startswith(("GET", "DELETE")):
        body = {"value": "sesame"}
    yield request(name), body
    is_named = route.split("/")[2] in ("jobs", "secrets")
    if is_named:
        yield request(short_name(name), f"?namespace={namespace}"), body
        yield request(name, "?namespace=*"), body  # for `default`, that is a short name
    if is_job_file:
        yield request(short_name(name)), body | {"namespace": namespace}
    whole = f"{short_name(name)}@{namespace}" if is_named else name
    for other in MARKS.keys() - {namespace}:
        yield request(whole, f"?namespace={other}"), body


def check_nothing_leaks(token, request, answer):
    for namespace, mark in MARKS.items():
        assert may_read(token, namespace) or namespace not in teams_in(answer.body), request
        assert may_write(token, namespace) or f"{mark}-env".encode() not in answer.body, request
    assert b"sesame" not in answer.body, request


def test_every_route_has_a_rule_and_every_rule_a_route():
    assert sorted(RULES) == ROUTES
    assert {route for route, rule in RULES.items() if not rule.scope} == {f"GET {p}" for p in OPEN}


@pytest.mark.parametrize("route", V1_ROUTES)
def test_a_route_gives_each_token_its_own_teams_things_and_no_others(site, route):
    # Only the leader's metrics name jobs. All else passes through both replicas.
    api = site.leader if route == "GET /metrics" else site.standby
    assert api.ask(None, re.sub(r"\{\w+\}", "1", route)).status == 401
    for token in SCOPES:
        if FOR_ADMIN.fullmatch(route) or route in CLUSTER_WIDE:
            check_cluster_route(api, token, route)
        elif "{" not in route:
            check_list(api, token, route)
        else:
            for namespace, team in site.teams.items():
                check_object_route(api, token, route, namespace, team)


def check_cluster_route(api, token, route):
    is_allowed = SCOPES[token] == "admin" or (SCOPES[token] == "read" and route in CLUSTER_WIDE)
    request = route.replace("{name}", "shop")
    # The body is wrong, so that what is allowed is not done, and the other tests go on.
    body = {"unknown": 1} if changes(route) else {} if route.endswith("/plan") else None
    answer = api.ask(token, request, body)
    if is_allowed and "/webhooks/" in route and not route.startswith(("PUT", "POST")):
        assert answer.status == 404, answer.body  # test_webhooks.py has one that exists
    elif is_allowed:
        assert answer.status in ((400, 409, 422) if changes(route) else (200,)), answer.body
    else:
        assert answer.status == api.ask(token, f"{request}?namespace=shop", body).status == 403
        check_nothing_leaks(token, request, answer)


def check_list(api, token, route):
    method, path = route.split()
    assert method == "GET", f"say here whom {route} is for"
    for chosen in (None, "*", *MARKS):
        request = f"{route}?namespace={chosen}" if chosen else route
        if path == "/v1/events/recent":  # other tests may have added events since the teams'
            request += f"{'&' if chosen else '?'}limit=1000"
        answer = api.ask(token, request)
        check_nothing_leaks(token, request, answer)
        is_allowed = path in OF_NO_TEAM or chosen in (None, "*") or may_read(token, chosen)
        assert answer.status == (200 if is_allowed else 403), (token, request)
        if is_allowed and path not in OF_NO_TEAM | UNMARKED:
            is_default = not chosen and path in LISTS and may_read(token, "default")
            listed = "default" if is_default else chosen or "*"
            expected = {n for n in MARKS if may_read(token, n) and listed in ("*", n)}
            # Shop's job and events name their preemptor, to those who may read that.
            body = answer.body.replace(b"walnut-claimant@blog", b"")
            assert teams_in(body) == expected, (token, request)


def check_object_route(api, token, route, namespace, team):
    names, absent = objects(route, namespace, team)
    is_allowed = (may_write if changes(route) else may_read)(token, namespace)
    if not is_allowed:
        answers = []
        for name in filter(None, [names[0], absent]):
            asked = spellings(route, namespace, name)
            answers.append([api.ask(token, *each)[::2] for each in asked])
        assert {status for status, _ in answers[0]} == {403}, (token, namespace)
        assert answers[0] == answers[-1], "the answer tells whether the object exists"
        assert not any(teams_in(body) for _, body in answers[0])
    elif changes(route):
        # On what is absent, so that the other tests go on. The scheduler's answer names it.
        for request, body in spellings(route, namespace, absent):
            answer = api.ask(token, request, body, {"If-Match": '"1"'})
            assert answer.status in (200, 201, 404, 412), (token, request, answer.body)
            assert b"absent" in answer.body
            check_nothing_leaks(token, request, answer)
    else:
        asked = [*spellings(route, namespace, names[0])]
        asked += [next(spellings(route, namespace, name)) for name in names[1:]]
        seen = b""
        for request, body in asked:
            answer = api.ask(token, request, body)
            assert answer.status == 200, (token, request, answer.body)
            check_nothing_leaks(token, request, answer)
            seen += answer.body
        if not route.endswith(("/messages", "/namespaces/{name}")):
            assert namespace in teams_in(seen), (token, route)
