"""The routes for what belongs to hosts: agents, volumes, and whether they are drained."""

import re

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from hasched import documents, views
from hasched.api.routes import agents as agent_routes
from hasched.api.routes.replica import (
    MAX_PAGE,
    Arguments,
    Limit,
    arguments,
    caller_of,
    documented,
    page,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.errors import InvalidInput
from hasched.scheduler.model import requests
from hasched.spec.units import quote

router = APIRouter(prefix="/v1", tags=["hosts"], dependencies=[Depends(refuse_unknown_query)])
router.include_router(agent_routes.router)

_HOST = re.compile(r"[\w:][\w.:-]{0,254}", re.ASCII)


class Host(Arguments):
    host: str = Field(description="The agents' host name, as a task's `host` gives it.")


class HostToDrain(Host):
    force: bool = Field(
        default=False,
        description="Stops services' tasks at once, even past their limits or with nowhere to go.",
    )


@router.get("/volumes")
async def list_volumes(
    request: Request, job: str | None = None, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.VolumePage:
    """By job and rank. Volumes outlive their job, so `job` need not exist."""
    caller = caller_of(request)
    async with reading(request) as view:
        state = view.state
        # A denied record only guards against a late success; it stands for no volume.
        made = (v for v in state.volumes.values() if v.disks and not v.denied)
        shown = (v for v in made if caller.target in (None, v.job) and caller.lists(v.job))
        keys, more = page(((v.job, v.rank, v.id) for v in shown), cursor, limit)
        volumes = [views.volume_status(state, state.volumes[key[-1]]) for key in keys]
        return documents.VolumePage(volumes=volumes, next=more)


@router.post("/volumes/{volume_id}/purge", status_code=202, response_model=documents.VolumeStatus)
async def purge_volume(request: Request, volume_id: str) -> Response:
    """Destroys the volume and its data. Refused while a task uses it."""
    arguments(request, Arguments)
    return await submit(request, requests.PurgeVolume(volume_id))


@router.post(
    "/cluster/drain",
    response_model=documents.DrainStatus,
    openapi_extra=documented(HostToDrain, required=True),
)
async def drain(request: Request) -> Response:
    """No new tasks go there. Services move, batch tasks finish, and tasks with volumes stay."""
    given = arguments(request, HostToDrain)
    return await submit(request, requests.SetDrained(_checked(given.host), True, given.force))


@router.post(
    "/cluster/undrain",
    response_model=documents.DrainStatus,
    openapi_extra=documented(Host, required=True),
)
async def undrain(request: Request) -> Response:
    host = _checked(arguments(request, Host).host)
    return await submit(request, requests.SetDrained(host, False))


@router.get("/cluster/drains")
async def list_drains(
    request: Request, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.DrainPage:
    async with reading(request) as view:
        keys, more = page(((host,) for host in view.state.drains), cursor, limit)
        drains = [views.drain_status(view, host, caller_of(request).may_list) for (host,) in keys]
        return documents.DrainPage(drains=drains, next=more)


def _checked(host: str) -> str:
    if not _HOST.fullmatch(host):
        raise InvalidInput(
            f"host: {quote(host)} is not a host's name, "
            "which has 1 to 255 letters, digits, '.', '-', '_' and ':'"
        )
    return host
