"""What Marathon's clients need besides apps: its ways to send a token, its leader, its events."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from hasched.api.access.hidden_env import HIDDEN
from hasched.local.processes import wait_for
from tests.api.teams import SECRETS, bearer, read_until

pytestmark = pytest.mark.long  # `make test-marathon-clients` runs these


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()}


def dcos(secret):
    return {"Authorization": f"token={secret}"}


@pytest.mark.parametrize("scheme", [basic, dcos])
def test_only_marathons_routes_take_its_schemes(site, scheme):
    api, headers = site.standby, scheme(SECRETS["ops"])
    assert api("GET /v2/tasks", None, headers).json == {"tasks": []}
    for request in ("GET /v1/jobs", "GET /metrics", "POST /v1/cluster/resume"):
        refused = api(request, None, headers)
        assert (refused.status, refused.headers["WWW-Authenticate"].split()[0]) == (401, "Bearer")
    refused = api("GET /v2/tasks", None, scheme("wrong"))
    assert (refused.status, refused.headers["WWW-Authenticate"]) == (401, 'Basic realm="hasched"')
    assert api("POST /v2/tasks/delete", {"ids": []}, scheme(SECRETS["viewer"])).status == 403


def test_another_sites_page_cannot_use_a_remembered_password(site):
    for origin in ("https://elsewhere.test", "null"):
        headers = basic(SECRETS["ops"]) | {"Origin": origin, "Content-Type": "text/plain"}
        assert site.standby("POST /v2/tasks/delete", {"ids": []}, headers).status == 403
        assert site.standby("GET /v2/apps", None, headers).status == 403


@pytest.mark.parametrize("header", ["Basic", "Basic !", "Basic /w==", "Basic é", "token="])
def test_a_malformed_header_is_refused(site, header):
    assert site.standby("GET /v2/info", None, {"Authorization": header}).status == 401


def test_a_standby_names_the_leader(site):
    ask = site.standby.ask
    assert ask(None, "GET /ping").body == b"pong"
    assert ask("shop-reader", "GET /v2/leader").json == {"leader": site.leader.address}
    info = ask("shop-reader", "GET /v2/info").json
    assert info["frameworkId"] == site.leader.do("GET /v1/cluster")["framework_id"]
    assert ask("shop-writer", "DELETE /v2/leader").status == 403
    assert ask("ops", "DELETE /v2/leader?backup=file:///x").status == 422


@pytest.mark.parametrize(
    ("request_line", "body", "status"),
    [
        ("POST /v2/tasks/delete", {"ids": "one"}, 400),
        ("POST /v2/tasks/delete?scale=True", {"ids": ["absent"]}, 200),
        ("GET /v2/apps//absent/tasks", None, 404),
        ("GET /v2/apps/*/tasks", None, 200),
        ("DELETE /v2/apps/absent/tasks?host=*", None, 404),
        ("DELETE /v2/pods/absent::instances", ["one"], 404),
        ("DELETE /v2/pods/absent::instances/one?scale=true", None, 400),
        ("DELETE /v2/queue/absent/delay", None, 404),
    ],
)
def test_requests_about_tasks_that_are_not_there(site, request_line, body, status):
    answer = site.standby.ask("shop-writer", request_line, body)
    assert (answer.status, "message" in answer.json) == (status, status != 200)


def test_a_reader_gets_its_namespaces_events_and_queue_without_values(site):
    app = {"id": "/mine", "cmd": "serve", "env": {"KEY": "plum"}}
    ask, query = site.standby.ask, "event_type=api_post_event&event_type=app_terminated_event"
    with closing(HTTPConnection(site.standby.address, timeout=60)) as connection:
        connection.request("GET", f"/v2/events?{query}", headers=bearer("shop-reader"))
        stream = connection.getresponse()
        assert ask("two-teams", "POST /v2/apps", app | {"id": "/theirs"}).status == 201
        assert ask("shop-writer", "POST /v2/apps", app).status == 201
        [posted] = read_until(stream, bool)
        [queued] = ask("shop-reader", "GET /v2/queue").json["queue"]
        text = ask("shop-reader", "GET /v2/tasks", None, {"Accept": "text/plain"}).body
        assert ask("shop-writer", "DELETE /v2/queue/mine/delay").status == 204
        for token in ("two-teams", "shop-writer"):
            assert ask(token, "DELETE /v2/groups?force=true").status == 200
        [ended] = read_until(stream, bool)
    for definition in (posted["appDefinition"], queued["app"]):
        assert (definition["id"], definition["env"]) == ("/mine", {"KEY": HIDDEN})
    assert text == f"mine\t{queued['app']['portDefinitions'][0]['port']}\t\n".encode()
    assert "theirs" not in json.dumps(ended)
    wait_for(lambda: not ask("ops", "GET /v2/deployments").json, "the apps to be deleted")
