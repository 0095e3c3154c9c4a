"""Marathon's routes for apps, groups, pods and deployments, through a standby and with tokens.

The site's only host is drained, so a deployment that needs a task stays under way.
"""

import re

import pytest

from hasched.api.access.hidden_env import HIDDEN
from hasched.api.access.rules import RULES
from hasched.api.marathon.labels import label_selector
from hasched.imports.marathon.field_types import Refused
from hasched.local.processes import wait_for
from tests.api.test_every_route import OPEN, ROUTES

APP = {"id": "/team/web", "cmd": "serve", "instances": 0, "env": {"KEY": "plum"}}
CONTAINER = {"name": "main", "exec": {"command": {"shell": "serve"}}, "environment": {"K": "plum"}}
POD = {"id": "/team/pod", "containers": [CONTAINER], "scaling": {"instances": 0}}


@pytest.fixture
def shop(site):
    """Asks with a token of the namespace `shop`."""

    def ask(request, body=None, headers=None):
        return site.standby.ask("shop-writer", request, body, headers)

    yield ask
    assert ask("DELETE /v2/groups?force=true").status == 200
    wait_for(lambda: not ask("GET /v2/deployments").json, "the apps to be deleted")


def settled(ask):
    wait_for(lambda: not ask("GET /v2/deployments").json, "the deployments to end")


def test_an_apps_life(shop):
    created = shop("POST /v2/apps/", APP | {"instances": 1})
    deployment = created.headers["Marathon-Deployment-Id"]
    assert (created.status, created.headers["Location"]) == (201, "/v2/apps/team/web")
    assert created.json["deployments"] == [{"id": deployment}]
    assert shop("GET /v2/apps//team/web").json["app"].items() >= (APP | {"instances": 1}).items()
    assert shop("GET /v1/jobs/team_web?namespace=shop").json["instances"] == 1

    locked = shop("PUT /v2/apps/team/web", {"instances": 0})
    assert (locked.status, locked.json["deployments"]) == (409, [{"id": deployment}])
    forced = shop("PATCH /v2/apps/team/web?force=True", {"instances": 0})
    assert (forced.status, set(forced.json)) == (200, {"deploymentId", "version"})
    settled(shop)
    assert shop("POST /v2/apps/team/web/restart").status == 200
    versions = shop("GET /v2/apps/team/web/versions").json["versions"]
    assert versions[1:] == [forced.json["version"], created.json["version"]]
    assert shop(f"GET /v2/apps/team/web/versions/{versions[2]}").json["instances"] == 1

    assert shop("PUT /v2/apps/team/web?partialUpdate=false&force=true", {"cmd": "x"}).status == 200
    assert shop("GET /v2/apps/team/web").json["app"]["env"] == {}
    [running] = shop("GET /v2/deployments").json
    assert shop(f"DELETE /v2/deployments/{running['id']}").status == 200
    assert shop("GET /v2/apps/team/web").json["app"].items() >= APP.items()
    assert shop("DELETE /v2/apps/team/web").status == 200
    assert shop("GET /v2/apps/team/web").json == {"message": "App '/team/web' does not exist"}


def test_lists_and_groups(shop):
    group = {"id": "team", "apps": [APP, {"id": "db", "cmd": "store", "labels": {"tier": "data"}}]}
    [step] = shop("PUT /v2/groups?dryRun=true", group).json["steps"]
    assert [action["app"] for action in step["actions"]] == ["/team/web", "/team/db"]
    assert shop("GET /v2/groups/team").status == 404
    version = shop("POST /v2/groups", group).json["version"]
    for query in ("id=DB", "cmd=stor", "label=tier==data"):
        assert [app["id"] for app in shop(f"GET /v2/apps?{query}").json["apps"]] == ["/team/db"]
    [team] = shop("GET /v2/groups/").json["groups"]
    assert (team["id"], team["version"], len(team["apps"])) == ("/team", version, 2)
    assert shop("GET /v2/groups/team/versions").json == [version]
    assert shop(f"GET /v2/groups/team/versions/{version}").json == team
    assert shop("GET /v2/groups/team/apps").json == team["apps"]
    assert len(shop("GET /v2/apps/team/*").json["*"]) == 2
    assert "apps" not in shop("GET /v2/groups?embed=group.groups").json["groups"][0]
    assert shop("PUT /v2/apps?force=true", [{"id": "/team/new", "cmd": "x"}]).status == 200


def test_pods(shop):
    assert shop("HEAD /v2/pods").status == 200
    created = shop("POST /v2/pods", POD)
    assert (created.status, created.json["containers"][0]["name"]) == (201, "main")
    assert shop("GET /v2/pods/").json == [shop("GET /v2/pods/team/pod").json] == [created.json]
    assert shop("GET /v2/apps").json == {"apps": []}
    assert shop("GET /v2/pods/::status").json[0]["spec"] == created.json
    updated = shop("PUT /v2/pods/team/pod?force=true", POD | {"labels": {"a": "b"}})
    assert (updated.status, updated.json["labels"]) == (200, {"a": "b"})
    [_, first] = shop("GET /v2/pods/team/pod::versions").json
    assert shop(f"GET /v2/pods/team/pod::versions/{first}").json == created.json
    assert shop("DELETE /v2/pods/team/pod?force=true").status == 202
    assert shop("GET /v2/pods/team/pod::status").status == 404


@pytest.mark.parametrize(
    ("request_line", "body", "status"),
    [
        ("POST /v2/apps", b"{", 400),
        ("POST /v2/apps", [], 400),
        ("POST /v2/apps", {"cmd": "x"}, 422),
        ("POST /v2/apps", APP | {"env": {"KEY": HIDDEN}}, 400),
        ("POST /v2/apps", APP | {"cmd": "\ud800"}, 422),
        ("POST /v2/apps?force=yes", APP, 400),
        ("PATCH /v2/apps/absent", {}, 404),
        ("PUT /v2/pods/other", POD, 400),
        ("PUT /v2/groups/a?dryRun=true", {"apps": [{"id": "b"}]}, 422),
        ("PATCH /v2/groups/a", {"enforceRole": True}, 422),
        ("GET /v2/apps?label=a%3D", None, 422),
        ("GET /v2/absent", None, 404),
    ],
)
def test_an_error_has_marathons_shape(site, request_line, body, status):
    answer = site.standby.ask("shop-writer", request_line, body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json")
    assert set(answer.json) == ({"message", "details"} if status == 422 else {"message"})


def test_a_token_sees_its_namespace_and_a_reader_no_values(site, shop):
    ask = site.standby.ask
    deployment = shop("POST /v2/apps", APP | {"instances": 1}).json["deployments"][0]["id"]
    shop("POST /v2/pods", POD)
    version = shop("GET /v2/apps/team/web").json["app"]["version"]
    paths = ["apps", "apps/team/web", "apps/team/*", f"apps/team/web/versions/{version}", "groups"]
    paths += ["groups/team/apps", f"groups/versions/{version}", "pods", "pods/team/pod::status"]
    for path in paths:
        assert b"plum" in shop(f"GET /v2/{path}").body, path
        for token, query in (("shop-reader", ""), ("viewer", "?namespace=shop")):
            seen = ask(token, f"GET /v2/{path}{query}").body
            assert HIDDEN.encode() in seen, path
            assert b"plum" not in seen, path
        assert b"serve" not in ask("two-teams", f"GET /v2/{path}").body, path
    assert ask("two-teams", "GET /v2/deployments").json == []
    assert ask("two-teams", f"DELETE /v2/deployments/{deployment}?force=true").status == 404


def test_every_route_checks_the_token(site):
    routes = [route for route in ROUTES if " /v2/" in route and route.split()[1] not in OPEN]
    for route in routes:
        request = re.sub(r"\{[\w:]+\}", "x", route)
        assert site.standby.ask(None, request).status == 401, route
        if not route.startswith("GET"):
            assert site.standby.ask("shop-reader", request).status == 403, route
        if not re.search("/v2/(info|leader)", route):
            assert RULES[route].scope in ("read", "write"), route
            assert site.standby.ask("two-teams", f"{request}?namespace=shop").status == 403, route


@pytest.mark.parametrize(
    ("text", "selects"),
    [
        ("", True),
        ("a", True),
        ("a==1, b != 1", True),
        (r"a in (0, 1), b==x\ y", True),
        ("a notin (1)", False),
        ("a==1,c", False),
        ("c!=1", False),
    ],
)
def test_label_selectors(text, selects):
    assert label_selector(text)({"a": "1", "b": "x y"}) is selects


def test_a_selector_with_a_mistake_is_refused():
    with pytest.raises(Refused, match="label"):
        label_selector("a in 1")
