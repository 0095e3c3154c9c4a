"""A real cluster that three teams share, and a token of each kind.

All that belongs to a team has the team's mark in it, so a leak shows in any answer.
"""

import json
import secrets
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from hasched.local.directory import replace_text
from hasched.local.processes import wait_for
from hasched.spec.names import full_name
from tests.api.endpoint import Answer, Endpoint
from tests.e2e.clusters import WATTS_PER_AGENT, running_cluster

MARKS = {"shop": "quince", "blog": "walnut", "default": "yarrow"}
SCOPES = {
    "ops": "admin",
    "viewer": "read",
    "shop-reader": "read:shop",
    "shop-writer": "write:shop",
    "two-teams": "write:blog,default",
}
SECRETS = {name: secrets.token_hex(16) for name in SCOPES}
TOKENS = "".join(f"{name} {scope} {SECRETS[name]}\n" for name, scope in SCOPES.items())


class Team(NamedTuple):
    """Full names and IDs. The first of each kind is that of a running service."""

    jobs: list[str]
    tasks: list[str]
    volume: str
    secret: str


class Replica(Endpoint):
    authorization = {}  # noqa: RUF012

    def ask(self, token, request, body=None, headers=None):
        """`token` is a name in SECRETS. Of the event stream, it gives what has happened so far."""
        if request.partition("?")[0] == "GET /v1/events":
            page = self.ask(token, request.replace("events", "events/recent"))
            with self.stream(token, f"after=0&{request.partition('?')[2]}") as stream:
                if stream.status != 200:
                    return Answer(stream.status, stream.headers, stream.read())
                last_id = page.json["events"][-1]["id"]
                events = read_until(stream, lambda event: event["id"] >= last_id)
                return Answer(200, stream.headers, json.dumps({"events": events}).encode())
        return self(request, body, bearer(token) | (headers or {}))

    @contextmanager
    def stream(self, token, query=""):
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("GET", f"/v1/events?{query}", headers=bearer(token))
            with connection.getresponse() as response:
                yield response

    def do(self, request, body=None, token="ops"):
        answer = self.ask(token, request, body)
        assert answer.status < 300, answer.body
        return answer.json


class Site(NamedTuple):
    leader: Replica
    standby: Replica
    teams: dict[str, Team]
    cluster: object

    def write_tokens(self, text):
        replace_text(self.cluster.tokens_file, text)


def bearer(token):
    return {"Authorization": f"Bearer {SECRETS[token]}"} if token else {}


def read_until(stream, is_last):
    """The stream's events, up to that one or to its end."""
    events = []
    for line in stream:
        if line.startswith(b"data: "):
            events.append(json.loads(line[6:]))
            if is_last(events[-1]):
                break
    return events


def teams_in(body):
    return {namespace for namespace, mark in MARKS.items() if mark.encode() in body}


def service_of(namespace):
    mark = MARKS[namespace]
    return {
        "kind": "service",
        "command": f"echo {mark}-output; exec sleep 900",
        "env": {"PASSWORD": f"{mark}-env"},
        "files": {"a.conf": f"{mark}-env", "run": {"text": f"{mark}-env", "executable": True}},
        "ports": ["http"],
        "stop_delay": 0,
        "stop_grace": 1,
        "volumes": [{"path": "data", "size": 8}],
    }


@contextmanager
def shared_site(directory):
    replace_text(tokens := directory / "tokens", TOKENS)
    arguments = ["--takeover-after", "60s", "--tokens-file", str(tokens)]
    with running_cluster(
        directory / "cluster", agents=1, replicas=2, allow_root=False, serve_args=arguments
    ) as cluster:
        cluster.tokens_file = tokens
        replicas = [Replica(url) for url in cluster.urls]
        replicas[0].do("GET /v1/jobs")  # which waits for a leader
        replicas.sort(key=lambda replica: replica.do("GET /v1/cluster")["role"])
        yield Site(*replicas, _populate(replicas[0]), cluster)


def _populate(api):
    """Leaves a task of shop's preempted by a job of blog's, and the only host drained."""

    def apply(namespace, suffix, job):
        name = full_name(namespace, f"{MARKS[namespace]}-{suffix}")
        api.do(f"PUT /v1/jobs/{name}", job)
        jobs[namespace].append(name)
        return name

    def task_of(job, state):
        request = f"GET /v1/jobs/{job}/tasks?state={state}"
        return wait_for(lambda: api.do(request)["tasks"], f"a {state} task of {job}")[0]["id"]

    jobs = {namespace: [] for namespace in MARKS}
    api.do("PUT /v1/namespaces/shop", {"guarantee": {"watts": 0}})
    api.do("PUT /v1/namespaces/blog", {"guarantee": {"watts": WATTS_PER_AGENT}})
    for namespace, mark in MARKS.items():
        api.do(f"PUT /v1/secrets/{mark}-key?namespace={namespace}", {"value": "sesame"})
        apply(namespace, "db", service_of(namespace))
        failing = {"kind": "batch", "command": f"echo {mark}-error >&2; exit 1"}
        apply(namespace, "report", failing | {"env": {"PASSWORD": f"{mark}-env"}})
    hungry = {"kind": "batch", "command": "exec sleep 900", "resources": {"watts": WATTS_PER_AGENT}}
    victim = task_of(apply("shop", "borrower", hungry | {"preemptible": True}), "running")
    task_of(apply("blog", "claimant", hungry), "running")
    teams = {}
    for namespace, (db, report, *_) in jobs.items():
        tasks = [task_of(db, "running"), task_of(report, "failed")]
        [volume] = api.do(f"GET /v1/volumes?job={db}")["volumes"]
        secret = full_name(namespace, f"{MARKS[namespace]}-key")
        teams[namespace] = Team(jobs[namespace], tasks, volume["id"], secret)
    teams["shop"].tasks.append(victim)
    api.do("POST /v1/cluster/drain", {"host": volume["host"]})
    return teams
