"""The route that explains a job, from the records, the master and the failed tasks' agents."""

import asyncio
from functools import partial

from fastapi import APIRouter, Depends, Request

from hasched import documents
from hasched.api.routes.agents import agent_list_for, mesos_access, own_totals
from hasched.api.routes.replica import FullName, caller_of, leader_of, reading, refuse_unknown_query
from hasched.errors import NotFound
from hasched.ha.mesos.access import MesosAccess
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.lookup import find_job
from hasched.server.sandbox import AgentFailure, framework_of, last_lines
from hasched.views.why import capacity, failures
from hasched.views.why.explanation import explain

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])

OUTPUT_TIMEOUT_S = 2.0


@router.get("/{name}/why")
async def explain_job(request: Request, name: FullName) -> documents.Explanation:
    """Where the job stands, what it waits for, how its tasks failed, and what to do next."""
    async with reading(request) as view:
        job = find_job(view.state, name)
        explanation = explain(view, job, caller_of(request).may_read)
        role = view.prerequisites.role_of(spec) if (spec := view.state.current_spec(name)) else ""
        failed = [failures.record_of(view, failure) for failure in explanation.failures]
        frameworks = [framework_of(view, attempt) for attempt in failed]
        steps = [failures.next_steps(view, attempt) for attempt in failed]
        mesos_error = leader_of(request).heartbeat.mesos_error
    for wait in explanation.waiting:
        if wait.reason == "no_mesos" and mesos_error:
            wait.findings.append(f"Its last try: {mesos_error}")
    outputs = map(
        partial(_add_output, mesos_access(request)), explanation.failures, failed, frameworks
    )
    await asyncio.gather(_add_capacity(request, explanation, role), *outputs)
    for failure, step in zip(explanation.failures, steps, strict=True):
        failure.next_step = step[
            "stderr" if failure.stderr else "stdout" if failure.stdout else None
        ]
    return explanation


async def _add_capacity(request: Request, explanation: documents.Explanation, role: str) -> None:
    claimed_runs = {wait.run for wait in explanation.waiting if wait.reason == "preempting"}
    unclaimed = (wait for wait in explanation.waiting if wait.run not in claimed_runs)
    if not (waits := list(filter(capacity.is_about_offers, unclaimed))):
        return
    agent_list, error = await agent_list_for(request)
    is_starved = any(wait.reason == "no_offers" for wait in waits)
    ours = (await own_totals(request)).used if is_starved else {}
    for wait in waits:
        if agent_list and not error:
            capacity.add_findings(wait, agent_list, ours, role)
        else:
            wait.findings.append(f"Nothing more is known of the agents: {error}.")


async def _add_output(
    access: MesosAccess, failure: documents.Failure, attempt: Attempt, framework_id: str
) -> None:
    try:
        async with asyncio.timeout(OUTPUT_TIMEOUT_S):
            failure.stderr = await last_lines(attempt, framework_id, "stderr", access)
            if not failure.stderr:
                failure.stdout = await last_lines(attempt, framework_id, "stdout", access)
    except TimeoutError:
        failure.output_error = f"the agent on {attempt.host} did not answer in time"
    except (AgentFailure, NotFound) as error:
        failure.output_error = str(error)
