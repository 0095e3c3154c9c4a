"""Each key and each action of a job, down to the processes that it starts and stops."""

import sys

import pytest

from hasched import NotFound
from hasched.local.loopback import status_of
from hasched.local.processes import wait_for
from tests.e2e.clusters import WATTS_PER_AGENT
from tests.e2e.witness import HOLD


def test_each_rank_has_its_own_retries(submit):
    # Rank 0 succeeds at once, rank 1 on its retry, and rank 2 would need one more.
    script = 'note start; [ "$HASCHED_ATTEMPT" -gt "$HASCHED_RANK" ] || exit 7'
    job = submit("flaky", "batch", script, instances=3, retries=1)

    assert job.outcome() == "failed"
    assert job.ranks("start") == [0, 1, 1, 2, 2]
    tasks = job.await_states("succeeded", "failed", "succeeded", "failed", "failed")
    assert [task.exit_code for task in tasks] == [0, 7, 0, 7, 7]


def test_a_timeout_ends_the_attempt(submit):
    job = submit("endless", "batch", timeout="1s")

    assert job.outcome() == "failed"
    [task] = job.await_states("failed")
    assert task.reason == "timed_out"
    wait_for(lambda: not job.alive(), "the process to die")


@pytest.mark.parametrize(
    ("limit", "at_once"),
    [({"parallelism": 3}, 3), ({"resources": {"watts": WATTS_PER_AGENT / 2}}, 4)],
    ids=["parallelism", "watts"],
)
def test_no_more_ranks_run_at_once_than_the_limit_allows(submit, limit, at_once):
    job = submit("limited", "batch", instances=8, **limit)
    job.await_starts(at_once)
    job.await_states(*["running"] * at_once)

    job.release()
    job.assert_ran_once()
    assert job.most_at_once() == at_once


def test_a_list_command_listens_on_the_port_that_it_is_given(client):
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "$(PORT_HTTP)"]
    keys = {"instances": 2, "ports": ["http"], "stop_delay": 0}
    client.apply({"name": "web", "kind": "service", "command": command, **keys})
    client.wait("web", timeout=90)

    urls = {f"http://127.0.0.1:{task.ports['http']}" for task in client.tasks("web")}
    assert len(urls) == 2
    wait_for(lambda: all(status_of(url) == 200 for url in urls), "both servers to answer")


def test_output_arrives_whole_however_its_pieces_cut_the_characters(client, submit):
    line = "żółć 日本語 🙂"
    job = submit("talker", "batch", f"yes '{line}' | head -n 9000; echo 'größer' >&2")
    assert job.outcome() == "succeeded"
    [task] = client.tasks("talker")

    pieces = [client.output(task.id)]
    while pieces[-1].text:
        pieces.append(client.output(task.id, offset=pieces[-1].next_offset))
    assert len(pieces) > 2
    assert "".join(piece.text for piece in pieces).splitlines().count(line) == 9000
    assert "größer" in client.output(task.id, stream="stderr").text


def test_a_killed_batch_task_runs_again_with_no_retry_used(client, submit):
    job = submit("render", "batch", retries=0)
    [first] = job.await_starts(1)

    client.kill(first.task)
    _, second = job.await_starts(2)
    job.release()

    assert job.outcome() == "succeeded"
    assert [end.task for end in job.journal("end")] == [second.task]


def test_a_service_through_its_whole_life(client, submit):
    job = submit("web", "service")

    def await_ranks(*ranks):
        wait_for(lambda: sorted(s.rank for s in job.alive()) == list(ranks), f"ranks {ranks}")
        client.wait("web", timeout=90)
        return set(job.alive())

    first = await_ranks(0)
    client.scale("web", 3)
    three = await_ranks(0, 1, 2)
    client.scale("web", 2)
    two = await_ranks(0, 1)
    assert first < two < three

    client.apply({**job.spec, "instances": 2, "labels": {"team": "shop"}})
    assert await_ranks(0, 1) == two, "a label is nothing that a task runs with"

    command = job.spec["command"].replace(HOLD, "note updated" + HOLD)
    client.apply({**job.spec, "instances": 2, "command": command})
    job.await_starts(5)
    updated = await_ranks(0, 1)
    assert {start.task for start in updated} == {entry.task for entry in job.journal("updated")}

    client.stop("web")
    await_ranks()
    client.start("web")
    await_ranks(0, 1)

    client.delete("web")
    wait_for(lambda: not client.jobs() and not job.alive(), "the job and its processes to go")
    with pytest.raises(NotFound):
        client.job("web")
    assert job.ranks("start") == [0, 0, 0, 1, 1, 1, 2]
