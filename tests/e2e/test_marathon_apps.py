"""Apps of Marathon's API with real tasks, while the leader is killed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hasched.local.processes import wait_for
from tests.api.endpoint import Endpoint
from tests.e2e.clusters import running_cluster, settle, standbys

pytestmark = pytest.mark.long

SMALL = {"cpus": 0.1, "mem": 32, "portDefinitions": []}
VOLUME = {"containerPath": "data", "mode": "RW", "persistent": {"size": 8}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("apps"), agents=1, replicas=2) as cluster:
        yield cluster


@pytest.fixture
def api(cluster):
    return Endpoint(standbys(cluster, settle(cluster))[0].url)


def deploy(api, request, body=None):
    answer = api(request, body)
    assert answer.status < 300, answer.body
    wait_for(lambda: api("GET /v2/deployments").json == [], "the deployment to end")


def test_an_apps_volume_outlives_an_update_and_not_the_app(api):
    def starts():
        [task] = api("GET /v1/jobs/db/tasks?live=true").json["tasks"]
        request = f"GET /v1/tasks/{task['id']}/output"
        wait_for(lambda: b"the end" in api(request).body, "its output")
        return api(request).json["text"].splitlines().count("a start")

    command = 'echo a start >> data/log; cat data/log; echo the e""nd; exec sleep 900'
    app = {"id": "/db", "cmd": command, "container": {"volumes": [VOLUME]}, **SMALL}
    deploy(api, "POST /v2/apps", app)
    deploy(api, "PUT /v2/apps/db", {"env": {"A": "1"}})
    assert starts() == 2
    # The new app is made while the old one's task is still stopping.
    assert api("DELETE /v2/apps/db").status == 200
    deploy(api, "POST /v2/apps?force=true", app)
    assert starts() == 1
    deploy(api, "DELETE /v2/apps/db")
    wait_for(lambda: not api("GET /v1/volumes").json["volumes"], "the volumes to go")


def test_each_change_is_applied_once_across_a_failover(cluster, api):
    def create(number):
        app = {"id": f"/many/a{number}", "cmd": "true", "instances": 0}
        answer = api("POST /v2/apps", app, {"Idempotency-Key": f"create-{number}"})
        return None if answer.status == 503 else answer

    def created(number):
        answer = wait_for(lambda: create(number), "a leader")
        if number == 10:
            leader.kill()
        return answer

    leader = settle(cluster)
    deploy(api, "POST /v2/apps", {"id": "/web", "cmd": "exec sleep 900", **SMALL})
    rollout = api("PUT /v2/apps/web", {"labels": {"a": "b"}}).json["deploymentId"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(created, range(30)))
    assert [answer.status for answer in answers] == [201] * 30
    assert create(0).json == answers[0].json
    apps = api("GET /v2/groups/many/apps").json
    assert len({app["portDefinitions"][0]["port"] for app in apps}) == 30
    wait_for(lambda: rollout.encode() not in api("GET /v2/deployments").body, "the rollout")
    assert api("GET /v1/jobs/web").json["rollout"]["updated"] == 1
