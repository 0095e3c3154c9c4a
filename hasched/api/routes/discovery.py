"""Prometheus's HTTP service discovery: a target for each port of each ready task of a service.

Prometheus drops whatever an answer leaves out, and keeps its last list after an error. So the
answer comes from one committed state, and a replica that may be out of date gives none.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse

from hasched.api.access.rights import Caller
from hasched.api.routes.replica import caller_of, refuse_unknown_query, replica_of
from hasched.documents import TargetGroup
from hasched.documents.discovery import LABEL_PREFIX as PREFIX
from hasched.errors import Unavailable
from hasched.ha.application import NotLeading
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.prerequisites import address
from hasched.scheduler.model.endpoints import endpoint
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.state import Records
from hasched.server.application import JobReplica
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of, short_name

router = APIRouter(tags=["monitoring"], dependencies=[Depends(refuse_unknown_query)])

SLICE = 500
WAIT_FOR_COMMIT_S = 5.0


@dataclass(frozen=True)
class Services:
    """A copy that is quick to take, since nothing in it has been decoded."""

    rows: Mapping[str, bytes]
    jobs: list[tuple[list[str], Mapping[int, object]]]  # live tasks' IDs, and specs by version

    @classmethod
    def of(cls, state: Records, caller: Caller, only: str | None = None) -> "Services":
        names = filter(caller.lists, state.index.jobs) if caller.target is None else [caller.target]
        if only is not None:
            wanted = set(only.split(","))
            names = [name for name in names if short_name(name) in wanted]
        indexes = map(state.index.of_job, names)
        jobs = [(list(index.live), index.specs.copy()) for index in indexes if index.wanted]
        return cls(dict(state.attempt_rows), [*jobs])

    def targets(self, port_name: str | None) -> Iterator[dict[str, object] | None]:
        """With a None for each task, so that passing over many counts as work."""
        for task_ids, specs in self.jobs:
            labels: dict[tuple[int, str], dict[str, str]] = {}  # by version and port
            for task_id in task_ids:
                attempt = Attempt.FromString(self.rows[task_id])
                for port in attempt.ports if _takes_traffic(attempt) else ():
                    if port_name in (None, port.name):
                        if (key := (attempt.version, port.name)) not in labels:
                            labels[key] = _labels(specs.get(attempt.version), port.name)
                        yield _group(attempt, port, labels[key])
                yield None


@router.get("/v1/discovery", response_model=list[TargetGroup])
async def discover_targets(
    request: Request,
    job: Annotated[str | None, Query(description="Only this service. It need not exist.")] = None,
    port: Annotated[str | None, Query(description="Only the ports with this name.")] = None,
    jobs: Annotated[
        str | None, Query(description="Only the services with these names, between commas.")
    ] = None,
) -> StreamingResponse:
    """For Prometheus's `http_sd_configs`. Answered by this replica itself."""
    services = await _committed(replica_of(request), caller_of(request), jobs)
    return StreamingResponse(as_json(services.targets(port)), media_type="application/json")


async def as_json(targets: Iterator[dict[str, object] | None]) -> AsyncIterator[str]:
    separator = ""
    yield "["
    while some := list(islice(targets, SLICE)):
        if groups := [group for group in some if group]:
            yield separator + json.dumps(groups, separators=(",", ":"))[1:-1]
            separator = ","
        await asyncio.sleep(0)
    yield "]"


async def _committed(replica: JobReplica, caller: Caller, only: str | None) -> Services:
    if replica.trouble:
        raise Unavailable(f"this replica may be out of date: {replica.trouble}")
    if replica.leader is None:
        return Services.of(replica.log.state, caller, only)
    try:
        async with (
            asyncio.timeout(WAIT_FOR_COMMIT_S),
            replica.leader.controller.reading() as view,
        ):
            return Services.of(view.state, caller, only)
    except (NotLeading, TimeoutError):
        raise Unavailable("this replica may be out of date: it is not sure to lead") from None


def _takes_traffic(attempt: Attempt) -> bool:
    """Mesos can signal a task unasked, as when it drains an agent."""
    return is_ready(attempt) and not attempt.killing_at


def _labels(spec: object, port: str) -> dict[str, str]:
    if not isinstance(spec, Spec):
        return {}
    of_port = spec.discovery[port].labels if port in spec.discovery else {}
    return {f"{PREFIX}port_protocol": spec.protocol_of(port)} | {
        f"{PREFIX}{kind}_{re.sub('[^A-Za-z0-9]', '_', name)}": value
        for kind, labels in (("label", spec.labels), ("port_label", of_port))
        for name, value in labels.items()
    }


def _group(attempt: Attempt, port: Attempt.Port, labels: dict[str, str]) -> dict[str, object]:
    return {
        "targets": [address(*endpoint(attempt, port))],
        "labels": {
            f"{PREFIX}job": short_name(attempt.job),
            f"{PREFIX}namespace": namespace_of(attempt.job),
            f"{PREFIX}port_name": port.name,
            f"{PREFIX}rank": str(attempt.rank),
            f"{PREFIX}version": str(attempt.version),
            f"{PREFIX}task": attempt.id,
            f"{PREFIX}host": attempt.host,
            **labels,
        },
    }
