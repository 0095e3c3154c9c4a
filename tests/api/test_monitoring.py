"""Events, metrics and discovery, from a leader and from a standby."""

import asyncio
import json
import re
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from hasched import Client
from hasched.api.routes.events import MAX_STREAMS, _messages
from hasched.cli.cluster.events import events
from hasched.errors import EventsLost
from hasched.local.processes import wait_for
from tests.scheduler import driver
from tests.scheduler.test_events import feed_of

DOCS = Path(__file__).parents[2] / "docs/monitoring.md"


@contextmanager
def stream(api, query="", headers=None):
    with closing(HTTPConnection(api.address, timeout=30)) as connection:
        connection.request("GET", f"/v1/events{query}", headers=api.authorization | (headers or {}))
        with connection.getresponse() as response:
            yield response


def next_message(response):
    lines = iter(lambda: response.readline().decode().rstrip("\n"), "")
    return dict(line.partition(": ")[::2] for line in lines)


def name_of(path):
    return path.rpartition("/")[2]


def scrape(api):
    return {f.name: f for f in text_string_to_metric_families(api("GET /metrics").body.decode())}


def value(metrics, name, **labels):
    [found] = [sample.value for sample in metrics[name].samples if sample.labels == labels]
    return found


def recent(api, query, count):
    def page():
        found = api(f"GET /v1/events/recent?{query}").json
        return found if len(found["events"]) >= count else None

    return wait_for(page, "the replica to read the events")


def test_a_stream_resumes_on_another_replica(endpoints, job):
    leader, standby = endpoints["leader"], endpoints["standby"]
    with stream(leader, f"?job={name_of(job)}") as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        assert "data" not in next_message(response)
        leader(f"PUT {job}", {"kind": "service", "instances": 0, "command": "true"})
        first, second = next_message(response), next_message(response)
    assert json.loads(first["data"])["kind"] == "job.created"
    assert json.loads(first["data"])["cursor"] == first["id"]

    # As a browser reconnects: to the same URL, with the header added.
    with stream(standby, f"?job={name_of(job)}&after=0", {"Last-Event-ID": first["id"]}) as again:
        assert next_message(again)["id"] == first["id"]
        assert next_message(again) == second


def test_heartbeats_move_a_filtered_stream_past_other_jobs_events(endpoints, job):
    with stream(endpoints["standby"], "?job=no-such-job") as response:
        began = next_message(response)["id"]
        endpoints["leader"](f"PUT {job}", {"kind": "service", "instances": 0, "command": "true"})
        heartbeat = wait_for(
            lambda: (m := next_message(response))["id"] != began and m, "a heartbeat"
        )
    assert heartbeat.keys() == {"", "id"}


@pytest.mark.parametrize("route", ["/v1/events", "/v1/events/recent"])
def test_a_place_that_is_not_this_stores_is_refused(api, route):
    assert "another store" in api(f"GET {route}?after=0123abcd-1").problem(410)
    assert "has been no event" in api(f"GET {route}?after=999999999").problem(410)
    assert "after" in api(f"GET {route}?after=yesterday").problem(422)


def test_the_client_says_when_it_cannot_resume(cluster):
    with Client(cluster.urls) as client, pytest.raises(EventsLost, match="another store"):
        next(client.follow_events(after="0123abcd-1"))


def test_recent_events_page_forwards_and_outlast_their_job(api, service):
    api(f"DELETE {service}")
    page = recent(api, f"job={name_of(service)}", 4)
    kinds = [event["kind"] for event in page["events"]]
    assert kinds == ["job.created", "rollout.started", "job.deleting", "job.deleted"]

    one = recent(api, f"job={name_of(service)}&limit=1&after={page['events'][0]['id']}", 1)
    assert one["events"] == page["events"][1:2]
    rest = recent(api, f"job={name_of(service)}&after={one['cursor']}", 2)
    assert rest["events"] == page["events"][2:]


def test_the_command_shows_a_jobs_events(api, service):
    name = name_of(service)
    recent(api, f"job={name}", 2)
    shown = CliRunner().invoke(events, [name, "--url", api.url]).output.splitlines()
    assert shown[0].split()[2:] == ["job.created", name, "was", "created", "(by", "local)"]
    mistake = CliRunner().invoke(events, ["no-such-job", "--url", api.url])
    assert "no job named" in str(mistake.exception)


def test_a_stream_tells_a_reader_that_has_fallen_behind_and_ends():
    core = driver.Cluster(events=2)
    feed = feed_of(core.standby)
    core.start(driver.batch())

    async def read():
        return [m async for m in _messages(SimpleNamespace(trouble=None), feed, asyncio.Future())]

    _, last = asyncio.run(read())
    name, data = last.strip().split("\n")
    assert (name, json.loads(data.removeprefix("data: "))["status"]) == ("event: lost", 410)


def test_open_streams_are_capped_and_given_back(endpoints):
    api = endpoints["standby"]

    def none_is_open():
        return value(scrape(api), "hasched_event_streams") == 0

    wait_for(none_is_open, "earlier streams to close")
    with ExitStack() as stack:
        assert {stack.enter_context(stream(api)).status for _ in range(MAX_STREAMS)} == {200}
        assert "limit" in api("GET /v1/events").problem(429)
    wait_for(none_is_open, "the streams to close")


def test_the_first_epoch_is_a_start(api):
    first = api("GET /v1/cluster/epochs").json["epochs"][0]
    assert (first["epoch"], first["cause"]) == (1, "start")


def test_only_the_leader_reports_on_jobs(endpoints, job):
    body = {"kind": "batch", "instances": 7, "command": "true", "resources": {"unobtainium": 1}}
    endpoints["leader"](f"PUT {job}", body)
    leader, standby = scrape(endpoints["leader"]), scrape(endpoints["standby"])
    endpoints["leader"](f"DELETE {job}")

    assert (value(leader, "hasched_leader"), value(standby, "hasched_leader")) == (1, 0)
    assert value(leader, "hasched_job_ranks_waiting", job_name=name_of(job)) == 7
    assert value(leader, "hasched_jobs", state="pending") >= 1
    assert value(leader, "hasched_http_requests", method="PUT", code="201") >= 1
    assert value(standby, "hasched_mesos_subscribed") == 1
    assert "hasched_jobs" not in standby


def test_the_docs_list_every_metric(endpoints):
    metrics = scrape(endpoints["leader"])
    served = {n + "_total" * (f.type == "counter") for n, f in metrics.items() if "hasched" in n}
    assert set(re.findall(r"^\| `(hasched_\w+)", DOCS.read_text(), re.MULTILINE)) == served


def test_discovery_lists_each_port_of_each_ready_task(endpoints, job):
    leader, query = endpoints["leader"], f"GET /v1/discovery?job={name_of(job)}"
    spec = {"kind": "service", "command": "sleep 600", "ports": ["http", "admin"], "stop_delay": 0}
    leader(f"PUT {job}", {**spec, "labels": {"team.name": 'a "b"'}, "resources": {"cpus": 0.1}})
    groups = wait_for(lambda: endpoints["standby"](query).json, "the task to be discovered")
    [task] = leader(f"GET {job}/tasks").json["tasks"]

    assert leader(query).json == groups
    assert [g["targets"] for g in groups] == [
        [f"{task['host']}:{p}"] for p in task["ports"].values()
    ]
    assert leader(f"{query}&port=admin").json == groups[1:]
    assert groups[0]["labels"] == {
        "__meta_hasched_job": name_of(job),
        "__meta_hasched_namespace": "default",
        "__meta_hasched_port_name": "http",
        "__meta_hasched_port_protocol": "tcp",
        "__meta_hasched_rank": "0",
        "__meta_hasched_version": "1",
        "__meta_hasched_task": task["id"],
        "__meta_hasched_host": task["host"],
        "__meta_hasched_label_team_name": 'a "b"',
    }
    leader(f"DELETE {job}")
    wait_for(lambda: leader(f"GET {job}").status == 404, "the job to be deleted")
    assert leader(query).json == []
    ended = value(scrape(leader), "hasched_tasks_ended", state="killed", reason="job_deleted")
    assert ended >= 1
