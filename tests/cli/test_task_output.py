"""`run` and `logs` show all of the output, or else fail and say what is missing."""

import pytest

from tests.client.scripted import COUNTS, TIME, cluster, job, output, problem, run, task

AGENT_AWAY = problem(502, "cannot reach the agent on h1")


def ended(rank, attempt=1, state="succeeded", **changes):
    place = {"id": f"t{rank}-{attempt}", "run": 1, "rank": rank, "attempt": attempt}
    return task(**place, state=state, ended_at=TIME, **changes)


def batch(size, *lists, states=("succeeded",)):
    """The routes of a run whose tasks are, at each request, the next of `lists`."""
    counts = COUNTS | {"wanted": size, "succeeded": size}
    the_job = job(kind="batch", run=1, state=states[-1], spec={"instances": size}, counts=counts)
    return {
        "/v1/cluster": [cluster()],
        "/v1/jobs/web": [the_job | {"change": "created"}],
        "/v1/jobs/web/runs/1": [run(state=state, counts=counts) for state in states],
        "/v1/jobs/web/tasks": [{"tasks": tasks, "next": None} for tasks in lists],
        "*": output("x\n"),
    }


@pytest.fixture
def invoke_on(invoke, replicas, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("hasched.cli.tasks.logs.POLL_SECONDS", 0)

    def invoke_on(routes, command, *flags):
        if command == "run":
            routes["/v1/jobs/web"].insert(0, problem(404))
        words = ["--name", "web", *flags, "echo x"] if command == "run" else ["web", *flags]
        return invoke(command, *words, server=replicas.answering(routes=routes))

    return invoke_on


@pytest.mark.parametrize("command", [["run", "-n", 20], ["logs"], ["logs", "-f"]])
@pytest.mark.parametrize("kept", [0, 1, 19])
def test_ranks_whose_records_are_gone_are_an_error(invoke_on, command, kept):
    result = invoke_on(batch(20, [ended(rank) for rank in range(kept)]), *command)
    assert result.exit_code == 1
    assert result.stdout == "".join(f"[{rank}] x\n" for rank in range(kept))
    assert f"the output of {20 - kept} rank" in result.stderr


@pytest.mark.parametrize("command", [["run", "-n", 3], ["logs", "-f"]])
def test_a_run_with_more_tasks_than_history_keeps_is_whole_if_each_was_seen(invoke_on, command):
    lists = [[ended(0)], [ended(0), ended(1)], [ended(2)]]
    result = invoke_on(batch(3, *lists, states=["running"] * 3 + ["succeeded"]), *command)
    assert (result.exit_code, result.stdout) == (0, "[0] x\n[1] x\n[2] x\n")


@pytest.mark.parametrize("command", [["run"], ["logs", "-f"]])
def test_a_task_that_is_forgotten_before_its_end_was_read_is_an_error(invoke_on, command):
    live = [task(run=1)]
    result = invoke_on(batch(1, live, live, [], states=["running", "succeeded"]), *command)
    assert (result.exit_code, result.stdout) == (1, "x\n")
    assert "the output of 1 rank" in result.stderr


@pytest.mark.parametrize(
    ("tasks", "flags", "exit_code"),
    [
        ([ended(0, 1, "failed"), ended(0, 2)], [], 0),
        ([ended(0, 2)], [], 1),
        ([ended(0, 1, "failed")], [], 1),
        ([ended(0), ended(1, 1, "killed")], ["-n", 2, "--gang"], 0),
        ([ended(0), ended(1, 1, "failed"), ended(1, 2)], ["-n", 2, "--gang"], 1),
    ],
)
def test_run_needs_every_attempt_of_every_rank(invoke_on, tasks, flags, exit_code):
    assert invoke_on(batch(1, tasks), "run", *flags).exit_code == exit_code


def test_logs_of_an_attempt_that_some_rank_has_lost_is_an_error(invoke_on):
    routes = batch(2, [ended(0, 1, "failed"), ended(0, 2), ended(1, 2)])
    result = invoke_on(routes, "logs", "--attempt", 1)
    assert (result.exit_code, result.stdout) == (1, "[0] x\n")


@pytest.mark.parametrize("command", [["run", "-n", 2], ["logs"], ["logs", "-f"]])
@pytest.mark.parametrize("trouble", [AGENT_AWAY, problem(404, "no sandbox")])
def test_output_that_the_agent_does_not_give_is_an_error(invoke_on, command, trouble):
    tasks = [ended(0, started_at=None), ended(1)]
    result = invoke_on(batch(2, tasks) | {"/v1/tasks/t0-1/output": [trouble]}, *command)
    assert result.exit_code == 1
    assert result.stdout == "[1] x\n"
    assert f"Cannot read the output of t0-1: {trouble.body['detail']}" in result.stderr


def test_run_asks_again_an_agent_that_was_away_as_its_task_ended(invoke_on):
    answers = [AGENT_AWAY, *output("x\n")]
    result = invoke_on(batch(1, [ended(0)]) | {"/v1/tasks/t0-1/output": answers}, "run")
    assert (result.exit_code, result.stdout) == (0, "x\n")


def test_following_says_once_that_a_live_tasks_agent_is_away(invoke_on):
    live, over = [task(run=1)], [task(run=1, state="succeeded", ended_at=TIME)]
    answers = [AGENT_AWAY, AGENT_AWAY, *output("x\n")]
    routes = batch(1, live, live, live, over) | {"/v1/tasks/t0/output": answers}
    result = invoke_on(routes, "logs", "-f")
    assert (result.exit_code, result.stdout) == (0, "x\n")
    assert result.stderr.count("on h1; still trying") == 1


@pytest.mark.parametrize(
    ("contents", "expected", "restarts"),
    [
        (["one\ntwo\n", "3\n"], "one\ntwo\n3\n", 1),
        (["one\n", "", "two\n"], "one\ntwo\n", 1),
        (["one\n", "two\n"], "one\ntwo\n", 1),
        (["żó\n", "grown past the old end\n"], "żó\ngrown past the old end\n", 1),
        ([b"one\xff", "2\n"], "one\ufffd2\n", 1),
        (["żó\n", "żó\nżó\n"], "żó\nżó\n", 0),
        ([b"a\xffb", b"a\xffb\xff", b"a\xffb\xffc"], "a\ufffdb\ufffdc", 0),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--tail", 5]])
def test_following_goes_on_from_the_start_of_a_truncated_file(
    invoke_on, contents, expected, restarts, flags
):
    live, over = [task(run=1)], [task(run=1, state="succeeded", ended_at=TIME)]
    # Each content is there for a few requests, as it would be between two polls.
    answers = output(*(each for each in contents for _ in range(3)))
    routes = batch(1, *[live] * 10, over) | {"/v1/tasks/t0/output": answers}
    result = invoke_on(routes, "logs", "-f", *flags)
    assert (result.exit_code, result.stdout) == (0, expected)
    assert result.stderr.count("truncated or rotated") == restarts


@pytest.mark.parametrize("flags", [[], ["--tail", 5]])
def test_a_pipe_gets_bytes_that_are_not_text_unchanged(invoke_on, flags):
    data = b"\x1f\x8b\xff\r\n" + "żó".encode() + b"\xc5"
    routes = batch(1, [ended(0)]) | {"*": output(data)}
    assert invoke_on(routes, "logs", *flags).stdout_bytes == data
    assert "\\ufffd" in invoke_on(routes, "logs", "--json", *flags).stdout
