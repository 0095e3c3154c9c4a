"""Findings that no small cluster can be held in for long, and the rules around the checks."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

import pytest

from hasched.api.settings import Settings
from hasched.cli.doctor.host import readable_by_all
from hasched.cli.drill import checks as drill_checks
from hasched.cli.drill.checks import ObservedTask
from hasched.client.addresses import why_not_to_contact
from hasched.doctor import probing
from hasched.doctor.addresses import check_loopback
from hasched.doctor.api import check_access
from hasched.doctor.cluster import check_cluster
from hasched.doctor.comparison import Offset, check_clocks
from hasched.documents import ClusterStatus, TaskStatus
from tests.client.scripted import Replicas, cluster, task
from tests.doctor.visit import Visit, run

ROOT = Path(__file__).parents[2]
LOOPBACK = "http://127.0.0.1:8470"
LAGGARD = {"name": "b", "url": LOOPBACK, "role": "standby", "version": "1", "reachable": True}


@pytest.mark.parametrize(
    ("status", "name", "result"),
    [
        ({"leader": None}, "replicas.leader", "failed"),
        ({"leader": None}, "mesos.subscription", "skipped"),
        ({"replicas": [LAGGARD | {"lag": 5_000}]}, "replicas.lag", "warning"),
    ],
)
def test_what_a_status_shows(status, name, result):
    def results(document):
        return {c.name: c.result for c in check_cluster(ClusterStatus.model_validate(document))}

    assert results(cluster())[name] == "ok"
    assert results(cluster() | status)[name] == result


@pytest.mark.parametrize(
    ("own", "other", "zk", "results"),
    [
        (LOOPBACK, "http://localhost:1", "127.0.0.1:2181,[::1]:2181", []),
        (LOOPBACK, LOOPBACK, "zk1:2181", ["warning"]),
        (LOOPBACK, "http://b:8470", "zk1:2181", ["failed"]),
        ("http://a:8470", "http://b:8470", "zk1:2181", []),
    ],
)
def test_loopback_is_no_address_for_other_hosts(own, other, zk, results):
    assert [check.result for check in check_loopback(own, [other], zk)] == results


def test_tokens_in_the_clear_are_a_risk():
    assert check_access(tokens=1, has_tls=False, is_exposed=True).result == "warning"


def test_a_slow_answer_is_not_taken_for_skew_or_for_agreement():
    assert check_clocks({"a": Offset(0, 0.1), "b": Offset(-0.1, 6)}).result == "skipped"


def test_a_token_goes_neither_from_tls_to_plain_nor_to_another_host_s_loopback():
    assert why_not_to_contact("http://b:8470", ["https://a:8470"])
    assert why_not_to_contact(LOOPBACK, ["http://a:8470"])
    assert not why_not_to_contact("https://b:8470", ["https://a:8470"])


def test_readers_share_one_round_of_probes(monkeypatch):
    rounds = []

    async def probe():
        rounds.append(1)
        await asyncio.sleep(0)
        return []

    async def read(reuse_s):
        monkeypatch.setattr(probing, "REUSE_S", reuse_s)
        rounds.clear()
        probes = probing.Probes(probe)
        quitter, *readers = (asyncio.create_task(probes.findings()) for _ in range(20))
        await asyncio.sleep(0)
        quitter.cancel()
        await asyncio.gather(*readers)
        await probes.findings()
        return len(rounds)

    assert (asyncio.run(read(3600)), asyncio.run(read(-1))) == (1, 2)


def test_with_no_replica_it_fails_and_names_the_other_way():
    with Replicas() as replicas:
        seen = Visit("--url", replicas.dead(), "--timeout", "0.2s")
    assert [check["name"] for check in seen.checks] == ["replicas.answering"]
    assert (seen.passed, "--config" in seen.text) == (False, True)


def test_a_config_that_names_nothing_is_bad_input(tmp_path):
    (tmp_path / "empty.toml").touch()
    result = run("--config", tmp_path / "empty.toml")
    assert (result.exit_code, "neither `zk` nor `master`" in result.stderr) == (2, True)


def test_credentials_for_no_store_are_refused_rather_than_ignored(tmp_path):
    result = run("--zk-auth-file", tmp_path / "auth")
    assert (result.exit_code, "--zk-auth-file needs --zk or --config" in result.stderr) == (2, True)


def test_every_runbook_that_is_named_exists():
    files = [*ROOT.glob("hasched/doctor/*.py"), *ROOT.glob("hasched/cli/doctor/*.py")]
    code = "".join(file.read_text() for file in files)
    # A page's name is the last argument of its subject, or of its finding.
    named = set(re.findall(r'(?:[",e],\s+|else )"([a-z]+(?:-[a-z]+)+)",?\s*\)', code))
    named |= set(re.findall(r'Subject\("[\w.]+", "([\w-]+)"', code))
    assert len(named) > 10
    assert named - {"read-only"} <= {page.stem for page in ROOT.glob("docs/runbooks/*.md")}


def listed_task(*lines, **fields):
    output = "".join(f"hasched-drill {line}\n" for line in lines) if lines else None
    return ObservedTask(
        TaskStatus.model_validate(task() | {"job": "j", "rank": 0} | fields), output
    )


WHOLE = listed_task("began t 1", "ended", state="succeeded")
REFUSED = listed_task(state="lost", started_at=None)


@pytest.mark.parametrize(
    ("tasks", "problems"),
    [
        ([REFUSED, WHOLE], []),
        ([], ["started 0 times"]),
        # hasched has it that the first never started.
        ([listed_task("began s 1", state="lost", started_at=None), WHOLE], ["started 2 times"]),
        ([listed_task(state="succeeded")] * 2, ["started 2 times"]),
        ([listed_task("began t 1", state="failed")], ["is failed"]),
        (
            [listed_task("began t 1", state="succeeded")],
            ["is recorded as succeeded, but its output stops short"],
        ),
    ],
)
def test_the_drill_counts_starts_by_what_tasks_printed(tasks, problems):
    assert [*drill_checks.not_run_once(tasks, {"j": 1})] == [f"rank 0 of j {p}" for p in problems]


def test_the_drill_notices_another_process_under_the_same_task_id():
    before = [listed_task("began t 1", "tick", id="t", state="running")]
    after = [listed_task("began t 2", "tick", "tick", id="t", state="running")]
    assert [*drill_checks.interrupted(before, before, after)] == ["t has started again"]


@pytest.mark.parametrize(("mode", "warnings"), [(0o644, 1), (0o640, 0)])
def test_a_password_that_every_user_can_read_gets_a_warning(mode, warnings):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as file:
        os.chmod(file.name, mode)
        settings = Settings.model_construct(zk_auth_file=Path(file.name))
        assert len(list(readable_by_all(settings))) == warnings
