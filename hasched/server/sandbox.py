"""Reads a task's output through its agent's files API.

An agent serves a sandbox from its executor's start until it collects the directory as garbage,
which is after a week by default and sooner as its disk fills. That survives a restart of the agent,
unless it comes back under a new ID.

Any host can be an agent, so none is sent the masters' credential. With an authority for
Mesos, agents are read only over TLS.
"""

import base64
import codecs
import json
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests

from hasched import web
from hasched.documents import Output
from hasched.errors import HaschedError, NotFound
from hasched.ha.mesos.access import ANONYMOUS, CA_FLAG, MesosAccess
from hasched.ha.mesos.text import base_url
from hasched.ha.tasks.lifecycle import LAUNCHING, is_live
from hasched.proto.mesos_pb2 import Address
from hasched.proto.records_pb2 import LAUNCH_FAILED, Attempt
from hasched.scheduler.model.task_groups import split_member_id
from hasched.scheduler.view import View

PIECE_BYTES = 64 * 1024
TIMEOUT_S = 2.0  # twice this is within the time for which a standby waits for the leader
MAX_LAST_LINES = 10
MAX_LINE_CHARS = 300

_SIZE = -1  # as an offset, it asks for the file's size
_REST_OF_CHARACTER = re.compile(rb"[\x80-\xbf]{0,3}")
# Mesos's executors and fetcher log to the task's own stderr. Their warnings and errors are kept.
# An entry can follow an unfinished line of the task's, and one kind goes on with a process tree.
_CHATTER = re.compile(
    r"I\d{4,8} [\d:.]{15} +\d+ "
    r"(?:exec|executor|fetcher|logging|process|checker_process|health_checker)\.cpp:\d+\] "
    r"(?:.*process trees:\n\[(?:.*\n){0,200}? ?\]$|.*)\n?"
    r"|^(?:WARNING: Logging before InitGoogleLogging|Marked '/' as rslave|Preparing rootfs at "
    r"|Executing pre-exec command |Changing root to |Overwriting environment variable ).*\n?",
    re.MULTILINE,
)
_CHECK_WARNING = re.compile(r"W\d{4,8} [\d:.]{15} +\d+ (?:health_checker|checker_process)\.cpp:")


class AgentFailure(HaschedError):
    """The agent did not hand over the file."""


def framework_of(view: View, attempt: Attempt) -> str:
    """The ID that its sandbox is filed under. Only the first and the present one are known."""
    return view.framework_id if attempt.generation else view.identity.framework_id


async def read_output(
    attempt: Attempt,
    framework_id: str,
    file: str,
    offset: int,
    tail: int | None = None,
    access: MesosAccess = ANONYMOUS,
) -> Output:
    """With `tail`, it starts no further than that many bytes from the end.

    If the file is shorter than `offset`, it was truncated or rotated, and is read from 0 next.
    """
    skips = False
    if tail is not None:
        size, _ = await _read(attempt, framework_id, file, _SIZE, access)
        skips, offset = size - tail > offset, max(offset, size - tail)
    _, data = await _read(attempt, framework_id, file, offset, access)
    if offset and not data:
        size, _ = await _read(attempt, framework_id, file, _SIZE, access)
        return Output(text="", next_offset=offset if size >= offset else 0)
    cut = _REST_OF_CHARACTER.match(data) if skips else None
    # A character that the piece cuts in two is left for the next piece, if there can be one.
    is_last = len(data) < PIECE_BYTES and not is_live(attempt) and not attempt.executor_id
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    start = cut.end() if cut else 0
    text = decoder.decode(data[start:], final=is_last)
    end = len(data) - len(decoder.getstate()[0])
    exact = None if text.encode() == data[start:end] else base64.b64encode(data[start:end]).decode()
    return Output(text=text, next_offset=offset + end, data_base64=exact)


async def last_lines(
    attempt: Attempt, framework_id: str, file: str, access: MesosAccess = ANONYMOUS
) -> str:
    """What the task itself printed last."""
    output = await read_output(attempt, framework_id, file, 0, PIECE_BYTES, access)
    lines = [line for line in _CHATTER.sub("", output.text).split("\n") if line.strip()]
    # Of Mesos's warnings about a health check, the last that gives a cause says it all.
    causes = [line for line in lines if _CHECK_WARNING.match(line) and " failed: " in line]
    lines = [line for line in lines if not _CHECK_WARNING.match(line) or line in causes[-1:]]
    if output.next_offset > PIECE_BYTES and len(lines) > 1:
        del lines[0]  # it is only the end of a line
    return "\n".join(
        line.rstrip() if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]}..."
        for line in lines[-MAX_LAST_LINES:]
    )


async def _read(
    attempt: Attempt, framework_id: str, file: str, offset: int, access: MesosAccess
) -> tuple[int, bytes]:
    path = f"/frameworks/{framework_id}/executors/{_folder_of(attempt)}/{file}"
    query = {"path": path, "offset": offset, "length": PIECE_BYTES}
    agent = f"the agent on {attempt.host}"
    if not attempt.agent_url:
        raise AgentFailure(f"Mesos gave no address for {agent}")
    try:
        response = await _ask(attempt, query, access)
    except requests.RequestException as error:
        advice = f"; with {CA_FLAG}, agents must speak TLS, with a certificate that it signed"
        advice = advice if access.has_ca else ""
        raise AgentFailure(f"cannot reach {agent}: {web.describe_failure(error)}{advice}") from None
    if response.status_code == 404:
        raise NotFound(f"{agent} has no sandbox for {attempt.id}: {_why_missing(attempt)}")
    if response.status_code in (401, 403):
        why = access.explain_agent_refusal()
        raise AgentFailure(f"{agent} answered {response.status_code}: {why}")
    try:
        # Mesos puts the file's bytes into its JSON as they are, valid UTF-8 or not.
        document = json.loads(response.content.decode(errors="surrogateescape"))
        data = document["data"].encode(errors="surrogateescape")
        return int(document["offset"]) if offset == _SIZE else offset, data
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise AgentFailure(f"{agent} answered {response.status_code}, without the file") from None


def _folder_of(attempt: Attempt) -> str:
    """A sandbox belongs to an executor. Apart from a custom one, that has its task's ID."""
    if pod := attempt.foreign.executor_id:
        return f"{pod}/runs/latest/tasks/{attempt.id}"
    if parts := split_member_id(attempt.id):
        return f"{parts[0]}/runs/latest/tasks/{attempt.id}"
    folder = f"{attempt.executor_id or attempt.id}/runs/latest"
    # Until the executor of a group has started a task, its own log says how far it has got.
    is_nested = attempt.members and any(map(_has_begun, (attempt, *attempt.members)))
    return f"{folder}/tasks/{attempt.id}" if is_nested else folder


def _has_begun(task: Attempt) -> bool:
    """An agent that fails to start the executor reports the fetcher's exit code as each task's."""
    has_exited = task.HasField("exit_code") and task.reason != LAUNCH_FAILED
    return bool(task.started_at or task.may_have_started or has_exited)


async def _ask(
    attempt: Attempt, query: Mapping[str, object], access: MesosAccess
) -> requests.Response:
    url = attempt.agent_url
    given = urlsplit(url)
    # Offers say http even of an agent that speaks only TLS.
    if access.has_ca and given.scheme == "http":
        url = base_url("https", Address(hostname=attempt.host, ip=given.hostname, port=given.port))

    async def get() -> requests.Response:
        tls, headers = access.tls_for(url), access.agent_headers
        return await web.request(
            "GET", f"{url}/files/read", timeout_s=TIMEOUT_S, tls=tls, headers=headers, params=query
        )

    response, sent = await get(), access.agent_headers
    if response.status_code == 401:
        access.refresh()  # its secret may have been changed
    return response if access.agent_headers == sent else await get()


def _why_missing(attempt: Attempt) -> str:
    if attempt.state == LAUNCHING:
        return "the task has yet to start"
    if is_live(attempt):
        return "the agent may be restarting, or have lost the task"
    if not attempt.started_at:
        return "the task never started, or its sandbox has been removed"
    return "Mesos removes old sandboxes, and forgets them when an agent gets a new ID"
