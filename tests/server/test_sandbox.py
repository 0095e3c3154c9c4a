"""Reading a task's output from an agent."""

import json

import pytest

from hasched.errors import NotFound
from hasched.proto.records_pb2 import Attempt
from hasched.server.sandbox import AgentFailure, last_lines, read_output
from tests.ha.mesos.scripted_master import HANG_UP, ScriptedMaster, response


async def output_when_answered(answer):
    async with ScriptedMaster() as agent:
        agent.on_get = answer
        attempt = Attempt(id="task", host="node-1", agent_url=agent.url)
        return await read_output(attempt, "framework", "stdout", 100)


@pytest.mark.parametrize(
    ("data", "text", "advance"),
    [("żó".encode(), "żó", 4), ("żó".encode()[:3], "ż", 2), (b"a\xffb", "a\ufffdb", 3)],
    ids=["whole", "cut in a character", "not text"],
)
async def test_the_offset_counts_the_bytes_that_were_used(data, text, advance):
    output = await output_when_answered(response(200, b'{"data": "%b"}' % data))
    assert (output.text, output.next_offset, output.data) == (text, 100 + advance, data[:advance])


@pytest.mark.parametrize(
    ("answer", "error"),
    [(response(404), NotFound), (response(401), AgentFailure), (HANG_UP, AgentFailure)],
)
async def test_a_failure_names_the_agent(answer, error):
    with pytest.raises(error, match="the agent on node-1"):
        await output_when_answered(answer)


@pytest.mark.parametrize(("size", "next_offset"), [(100, 100), (99, 0)])
async def test_a_file_that_has_shrunk_is_read_from_its_start(size, next_offset):
    output = await output_when_answered(response(200, b'{"data": "", "offset": %d}' % size))
    assert (output.text, output.next_offset) == ("", next_offset)


async def test_an_ended_tasks_last_bytes_are_not_held_back():
    async with ScriptedMaster() as agent:
        agent.on_get = response(200, b'{"data": "a\xc5"}')
        attempt = Attempt(id="task", agent_url=agent.url, state=Attempt.FAILED)
        output = await read_output(attempt, "framework", "stdout", 0)
    assert (output.text, output.next_offset) == ("a\ufffd", 2)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"state": Attempt.LAUNCHING}, "yet to start"),
        ({"state": Attempt.RUNNING}, "may be restarting"),
        ({"state": Attempt.FAILED}, "never started"),
        ({"state": Attempt.FAILED, "started_at": 1}, "removes old sandboxes"),
    ],
)
async def test_a_missing_sandbox_is_explained(facts, cause):
    async with ScriptedMaster() as agent:
        agent.on_get = response(404)
        with pytest.raises(NotFound, match=cause):
            await read_output(Attempt(agent_url=agent.url, **facts), "framework", "stdout", 0, 9)


async def test_the_last_lines_are_the_tasks_and_not_its_executors():
    info = "I1225 14:00:00.123456  4711"
    warning = "W1225 14:00:00.123456  4711 health_checker.cpp:1] the check failed: no answer"
    stderr = (
        f"{info} exec.cpp:164] Version\nMarked '/' as rslave\n{info} mine.cpp:1] mine\n{warning}\n"
        f"{info} executor.cpp:969] Sent SIGTERM to the following process trees:\n"
        f"[ \n-+- 1 sh \n \\--- 2 sleep \n]\n{'x' * 400}\n"
        f"unfinished{info} executor.cpp:1041] Command exited\n{info} process.cpp:9] Stopped\n"
    )
    async with ScriptedMaster() as agent:
        agent.on_get = response(200, json.dumps({"data": stderr, "offset": 0}).encode())
        lines = await last_lines(Attempt(agent_url=agent.url), "framework", "stderr")
    assert lines.split("\n") == [
        f"{info} mine.cpp:1] mine",
        warning,
        "x" * 300 + "...",
        "unfinished",
    ]
