"""Init steps and sidecars as real processes, with the other keys of a job."""

import subprocess
import sys

import psutil
import pytest

from hasched.local.processes import wait_for

pytestmark = pytest.mark.long

# It notes its start and its SIGTERM in the file that $LOG names.
NOTING = 'echo "{0} starts" >> $LOG; trap "sleep {1}; echo {0} stops >> $LOG; exit 0" TERM; '
PATIENT = {"interval": "1s", "timeout": "1m"}  # on real Mesos, each check starts a container
UNTIL_STOPPED = "while :; do sleep 0.1; done"


def command_output(cluster, *arguments):
    command = [sys.executable, "-m", "hasched", "--url", ",".join(cluster.urls), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    return result.stdout + result.stderr


def executors_of(task):
    def is_its(process):
        return (
            process.info["environ"] and process.info["environ"].get("MESOS_EXECUTOR_ID") == task.id
        )

    return list(filter(is_its, psutil.process_iter(["environ"])))


def test_a_sidecar_outlives_the_shutdown_of_its_task_and_nothing_is_left(client, tmp_path):
    log = tmp_path / "log"
    # The main program is the child of a shell, which Mesos alone would not signal.
    main = f"sh -c '{NOTING.format('main', 4)}{UNTIL_STOPPED}'; echo not reached"
    sidecar = {"name": "proxy", "command": NOTING.format("proxy", 0) + UNTIL_STOPPED}
    job = {"name": "ordered", "kind": "service", "env": {"LOG": str(log)}, "command": main}
    client.apply(job | {"sidecars": [sidecar]})
    wait_for(lambda: log.exists() and log.read_text().count("starts") == 2, "both to start")

    client.stop("ordered")

    [task] = wait_for(lambda: [t for t in client.tasks("ordered") if t.ended_at], "the end")
    assert log.read_text().splitlines()[2:] == ["main stops", "proxy stops"]
    assert (task.state, task.reason) == ("killed", "job_stopped")
    wait_for(lambda: not executors_of(task), "the executor and its processes to end")


def test_a_failed_step_is_named_and_uses_a_retry(cluster, client):
    steps = [
        {"name": "check", "command": "echo no such table >&2; [ $HASCHED_ATTEMPT = 0 ] || exit 7"},
        {"name": "later", "command": "echo must not run"},
    ]
    job = {"name": "broken", "kind": "batch", "command": "echo must not run", "retries": 1}
    client.apply(job | {"init": steps, "sidecars": [{"name": "s", "command": "echo must not run"}]})

    assert client.wait("broken", timeout=90).state == "failed"

    tasks = client.tasks("broken")
    assert [(t.state, t.reason, t.exit_code) for t in tasks] == [("failed", "init_failed", 7)] * 2
    ids = [each.id for task in tasks for each in (task, task.init[1], task.sidecars[0])]
    assert not any("must not run" in client.output(each).text for each in ids)
    said = command_output(cluster, "why", "broken")
    assert "its init step 'check' failed: exit code 7" in said
    assert "| no such table" in said
    assert "--attempt 2 --init check --stderr" in said
    assert "no such table" in command_output(
        cluster, "logs", "broken", "--init", "check", "--stderr"
    )
    assert "init step check failed: exit code 7" in command_output(cluster, "status", "broken")


def test_an_unhealthy_sidecar_is_restarted_alone(cluster, client):
    check = {"command": "test -e well", "grace": 0, "failures": 3} | PATIENT
    second_time = "if [ -e tried ]; then touch well; else touch tried; echo stuck >&2; fi; sleep 99"
    sidecar = {"name": "agent", "command": second_time, "health": check}
    client.apply(
        {"name": "mended", "kind": "service", "command": "sleep 99", "sidecars": [sidecar]}
    )

    def healthy():
        return [t for t in client.tasks("mended") if t.sidecars[0].healthy]

    [task] = wait_for(healthy, "the sidecar to pass its check")
    assert (task.attempt, task.state) == (1, "running")
    assert task.sidecars[0].last_failure.reason == "unhealthy"
    assert "the sidecar 'agent' of rank 0 failed" in command_output(cluster, "why", "mended")
    logs = ("logs", "mended", "--sidecar", "agent", "--stderr")
    assert "stuck" in command_output(cluster, *logs, "--failed")
    assert "stuck" not in command_output(cluster, *logs)
    assert "has no sidecar 'x'; it has: agent" in command_output(
        cluster, "logs", "mended", "--sidecar", "x"
    )


def test_members_share_files_and_volumes_as_the_jobs_user(cluster, client):
    """The step outlasts the health check's grace, and `ready` would pass before it is done."""
    job = {
        "name": "keeper",
        "kind": "service",
        "user": "nobody",
        "files": {"motto": "waste not\n"},
        "volumes": [{"path": "data", "size": 8}],
        "init": [{"name": "sign", "command": "sleep 4; cat motto >> data/book; touch signed"}],
        "command": ["sleep", "99"],
        "health": {"command": "test -e signed", "grace": "1s", "failures": 2} | PATIENT,
        "ready": {"command": "true"} | PATIENT,
        "update": {"min_ready": 0},
        "sidecars": [
            {
                "name": "reader",
                "command": 'id -un; cat "$MESOS_SANDBOX/data/book"; mkdir once || exec sleep 99',
            }
        ],
    }

    def read_by_restarted_sidecar(attempt):
        tasks = [t for t in client.tasks("keeper") if t.attempt == attempt and t.ready]
        sidecars = [t.sidecars[0] for t in tasks if t.sidecars[0].restarts]
        started = [each for each in sidecars if each.state == "running"]
        lines = client.output(started[0].id).text.splitlines() if started else []
        return lines if len(lines) > attempt else None

    client.apply(job)
    first = wait_for(lambda: read_by_restarted_sidecar(1), "the first task", timeout=90)
    assert first[1:] == ["waste not"]
    assert first[0] == ("nobody" if psutil.Process().uids().real == 0 else first[0])
    client.restart("keeper")
    second = wait_for(lambda: read_by_restarted_sidecar(2), "the second task", timeout=90)
    assert second[1:] == ["waste not"] * 2
    for task in client.tasks("keeper"):
        assert task.started_at >= task.init[0].ended_at


def test_limits_that_an_agent_refuses_do_not_cost_the_rank_its_volume(client):
    """Real agents here lack the isolators for limits. The stand-in takes them."""
    job = {"name": "limited", "kind": "service", "command": "sleep 99", "update": {"min_ready": 0}}
    job |= {"volumes": [{"path": "data", "size": 8}], "init": [{"name": "a", "command": "true"}]}
    client.apply(job | {"limits": {"mem": 512}})
    wait_for(lambda: any(t.ready or t.ended_at for t in client.tasks("limited")), "a first task")
    client.apply(job)
    wait_for(lambda: any(t.ready and t.version == 2 for t in client.tasks("limited")), "the second")
    assert not client.strays()


def test_a_failed_fetch_is_in_the_tasks_log(client):
    job = {"name": "unfetched", "kind": "batch", "command": "true", "fetch": ["/no/such/file"]}
    client.apply(job | {"sidecars": [{"name": "s", "command": "sleep 99"}]})
    assert client.wait("unfetched", timeout=90).state == "failed"
    [failure] = client.why("unfetched").failures
    assert failure.task.reason == "launch_failed"
    assert "/no/such/file" in failure.stderr
