"""Tab, with scripted replicas. The real ones are in test_against_cluster.py."""

import pytest
from click.testing import CliRunner

from hasched.cli import main
from tests.cli.bash import completed
from tests.client.scripted import COUNTS, job, problem, task


def offered(line, url):
    *_, last = words = line.split(" ")
    env = {
        "_HASCHED_COMPLETE": "fish_complete",
        "COMP_WORDS": " ".join(words),
        "COMP_CWORD": last,
        "HASCHED_URL": url,
    }
    result = CliRunner().invoke(main, env=env, catch_exceptions=False)
    assert result.stderr == ""
    return [row.removeprefix("plain,") for row in result.stdout.split()]


def test_bash_completes_what_it_can_with_no_cluster(replicas):
    lines = ["hasched vers", "hasched apply --dr", "hasched jobs --state=fa", "hasched status w"]
    assert completed(*lines, url=replicas.dead()) == [
        "hasched versions",
        "hasched apply --dry-run",
        "hasched jobs --state=failed",
        "hasched status w",
    ]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_get_their_own_script(invoke, shell):
    assert f"_HASCHED_COMPLETE={shell}_complete" in invoke("completion", shell).stdout


def test_trouble_is_silent(replicas):
    for url in (replicas.answering(problem(500)).url, "ftp://localhost"):
        assert offered("hasched status ", url) == []


def test_a_dead_replica_is_passed_over(replicas):
    server = replicas.answering({"jobs": [job(), job(name="a-web")], "next": None})
    assert offered("hasched why w", f"{replicas.dead()},{server.url}") == ["web"]


def test_a_name_that_a_shell_would_act_on_is_not_offered(replicas):
    drains = [
        {"host": host, "drained": True, "moving": 0, "finishing": 0, "staying": []}
        for host in ("h1", "h$(x)", "h*", "h\x1b[2J")
    ]
    answer = {"drains": drains, "agents": [], "next": None, "total": 0, "mesos_error": None}
    assert offered("hasched undrain h", replicas.answering(answer).url) == ["h1"]


def test_among_many_jobs_a_task_is_completed_a_job_at_a_time(replicas):
    jobs = [job(name=f"web.{letter}", counts=COUNTS | {"running": 1}) for letter in "abcdef"]
    tasks = {"/v1/jobs/web.c/tasks": [{"tasks": [task(id="web.c.0.0.x")], "next": None}]}
    server = replicas.answering({"jobs": jobs, "next": None}, routes=tasks)
    assert offered("hasched kill we", server.url) == [f"{each['name']}." for each in jobs]
    assert offered("hasched kill web.c.", server.url) == ["web.c.0.0.x"]


def test_names_are_completed_in_the_chosen_namespace_or_in_full(replicas):
    jobs = [job(counts=COUNTS | {"running": 1}, namespace=name) for name in ("default", "shop")]

    def listed(query):
        chosen = [each for each in jobs if query.get("namespace") in ("*", each["namespace"])]
        return {"jobs": chosen, "next": None}

    tasks = {"/v1/jobs/web%40shop/tasks": [{"tasks": [task(id="web@shop.0.0.x")], "next": None}]}
    url = replicas.answering(listed, routes=tasks).url
    assert offered("hasched stop w", url) == ["web", "web@shop"]
    assert offered("hasched stop --namespace shop w", url) == ["web"]
    assert offered("hasched stop --namespace shop web@d", url) == ["web@default"]
    assert offered("hasched --namespace shop kill w", url) == ["web@shop.0.0.x"]
    assert completed("hasched stop web@s", "hasched kill web@", url=url) == [
        "hasched stop web@shop",
        "hasched kill web@shop.0.0.x",
    ]
