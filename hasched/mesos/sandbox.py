"""Reads a task's output through its agent's files API."""

import codecs
import json

import requests

from hasched import web
from hasched.documents import Output
from hasched.errors import HaschedError, NotFound
from hasched.proto.records_pb2 import Attempt

PIECE_BYTES = 64 * 1024
TIMEOUT_S = 3.0


class AgentFailure(HaschedError):
    """The agent did not hand over the file."""


async def read_output(attempt: Attempt, framework_id: str, file: str, offset: int) -> Output:
    # A sandbox belongs to an executor. The one that Mesos makes for a command has its task's ID.
    executor_id = attempt.executor_id or attempt.id
    path = f"/frameworks/{framework_id}/executors/{executor_id}/runs/latest/{file}"
    query = {"path": path, "offset": offset, "length": PIECE_BYTES}
    agent = f"the agent on {attempt.host}"
    try:
        url = f"{attempt.agent_url}/files/read"
        response = await web.request("GET", url, timeout_s=TIMEOUT_S, params=query)
    except requests.RequestException as error:
        raise AgentFailure(f"cannot reach {agent}: {web.describe_failure(error)}") from None
    if response.status_code == 404:
        raise NotFound(f"{agent} has no sandbox for {attempt.id}: not yet, or no longer")
    try:
        # Mesos puts the file's bytes into its JSON as they are, valid UTF-8 or not.
        document = json.loads(response.content.decode(errors="surrogateescape"))
        data = document["data"].encode(errors="surrogateescape")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AgentFailure(f"{agent} answered {response.status_code}, without the file") from None
    # A character that the piece cuts in two is left for the next piece.
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(data)
    return Output(text=text, next_offset=offset + len(data) - len(decoder.getstate()[0]))
