"""Reading a task's output from an agent."""

import pytest

from hasched.errors import NotFound
from hasched.mesos.sandbox import AgentFailure, read_output
from hasched.proto.records_pb2 import Attempt
from tests.mesos.scripted_master import HANG_UP, ScriptedMaster, response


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
    assert (output.text, output.next_offset) == (text, 100 + advance)


@pytest.mark.parametrize(
    ("answer", "error"),
    [(response(404), NotFound), (response(401), AgentFailure), (HANG_UP, AgentFailure)],
)
async def test_a_failure_names_the_agent(answer, error):
    with pytest.raises(error, match="the agent on node-1"):
        await output_when_answered(answer)
