"""The route that explains a job, from the records, the master and the failed tasks' agents."""

import asyncio
from functools import partial

from fastapi import APIRouter, Depends, Request

from hasched import documents, views
from hasched.api.routes.agents import agent_list_for, mesos_access, own_totals
from hasched.api.routes.replica import leader_of, reading, refuse_unknown_query
from hasched.errors import NotFound
from hasched.ha.mesos.access import MesosAccess
from hasched.proto.records_pb2 import Attempt
from hasched.server.sandbox import AgentFailure, framework_of, last_lines
from hasched.spec.job import Job as Spec
from hasched.views.why import capacity as supply
from hasched.views.why import failures
from hasched.views.why.explanation import explain

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])

OUTPUT_TIMEOUT_S = 2.0


@router.get("/{name}/why")
async def explain_job(request: Request, name: str) -> documents.Explanation:
    """Where the job stands, what it waits for, how its tasks failed, and what to do next."""
    async with reading(request) as context:
        job = views.find_job(context.state, name)
        explanation = explain(context, job)
        spec = context.state.index.jobs[name].specs[job.version]
        role = context.prerequisites.role_of(spec) if isinstance(spec, Spec) else ""
        attempts = [context.state.attempts[failure.task.id] for failure in explanation.failures]
        frameworks = [framework_of(context, attempt) for attempt in attempts]
        mesos_error = leader_of(request).heartbeat.mesos_error
    for wait in explanation.waiting:
        if wait.reason == "no_mesos" and mesos_error:
            wait.findings.append(f"Its last try: {mesos_error}")
    await asyncio.gather(
        _add_supply(request, explanation, role),
        *map(
            partial(_add_output, mesos_access(request)), explanation.failures, attempts, frameworks
        ),
    )
    return explanation


async def _add_supply(request: Request, explanation: documents.Explanation, role: str) -> None:
    if not (waits := list(filter(supply.is_about_offers, explanation.waiting))):
        return
    agent_list, error = await agent_list_for(request)
    is_starved = any(wait.reason == "no_offers" for wait in waits)
    ours = (await own_totals(request)).used if is_starved else {}
    for wait in waits:
        if agent_list and not error:
            supply.add_findings(wait, agent_list, ours, role)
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
                reword = failures.on_stdout if failure.stdout else failures.without_output
                failure.next_step = reword(failure.next_step)
    except TimeoutError:
        failure.output_error = f"the agent on {attempt.host} did not answer in time"
    except (AgentFailure, NotFound) as error:
        failure.output_error = str(error)
    if failure.output_error:
        failure.next_step = failures.without_output(failure.next_step)
