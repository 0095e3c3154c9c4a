"""The routes for namespaces."""

from functools import partial

from fastapi import APIRouter, Depends, Request, Response

from hasched import documents
from hasched.api.routes.agents import agent_list_for
from hasched.api.routes.replica import (
    MAX_PAGE,
    Limit,
    caller_of,
    documented,
    json_body,
    leader_of,
    page,
    reading,
    refuse_unknown_query,
    replica_of,
    submit,
)
from hasched.doctor import namespace_changes
from hasched.errors import InvalidInput, NotFound
from hasched.scheduler.model import requests
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.namespace import Namespace as NamespaceSpec
from hasched.spec.namespace import parse_namespace
from hasched.views.agent_list import AgentList
from hasched.views.namespaces import namespace_statuses, overcommitment

router = APIRouter(
    prefix="/v1/namespaces", tags=["namespaces"], dependencies=[Depends(refuse_unknown_query)]
)


@router.get("")
async def list_namespaces(
    request: Request, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.NamespacePage:
    """By name, each with its use against its quota."""
    caller, agent_list = caller_of(request), await _agent_list(request)
    async with reading(request) as view:
        names = filter(caller.may_list, {DEFAULT_NAMESPACE, *view.state.namespaces})
        keys, more = page(((name,) for name in names), cursor, limit)
        rows = namespace_statuses(view, (name for (name,) in keys), agent_list)
        notes = [] if caller.is_confined else list(overcommitment(view.state, agent_list))
    return documents.NamespacePage(namespaces=rows, next=more, notes=notes)


@router.get("/{name}")
async def get_namespace(request: Request, name: str) -> documents.NamespaceStatus:
    agent_list = await _agent_list(request)
    async with reading(request) as view:
        if name not in view.state.namespaces and name != DEFAULT_NAMESPACE:
            raise NotFound(f"there is no namespace named {name!r}")
        return namespace_statuses(view, [name], agent_list)[0]


@router.put(
    "/{name}",
    response_model=documents.AppliedNamespace,
    response_description="The namespace was defined already.",
    responses={201: {"model": documents.AppliedNamespace, "description": "It is newly defined."}},
    openapi_extra=documented(NamespaceSpec, required=True),
)
async def apply_namespace(request: Request, name: str, force: bool = False) -> Response:
    """Defines the namespace, or makes it match the body. A lower quota stops no task.

    Refused if an unfinished job would no longer be allowed, unless `force` is set.
    """
    return await submit(request, await _apply_command(request, name, force))


@router.post("/{name}/plan", openapi_extra=documented(NamespaceSpec, required=True))
async def plan_namespace(
    request: Request, name: str, force: bool = False
) -> documents.NamespacePlan:
    """What a PUT of the same body would do, or why it would be refused. It changes nothing."""
    command = await _apply_command(request, name, force)
    scheduler = leader_of(request).controller.scheduler
    async with reading(request) as view:
        dry_run = partial(scheduler.dry_run, replica_of(request).dependencies.wall_clock())
        return namespace_changes.plan_namespace(view.state, dry_run, command)


@router.delete("/{name}", response_model=documents.AppliedNamespace)
async def delete_namespace(request: Request, name: str) -> Response:
    """Refused while anything is left in it. Of `default`, only the definition is deleted."""
    return await submit(request, requests.DeleteNamespace(name))


async def _apply_command(request: Request, name: str, force: bool) -> requests.ApplyNamespace:
    if not request.scope["identified"].body:  # a forgotten one must not take the quota away
        raise InvalidInput("the body is missing; `{}` defines a namespace with no quota")
    body = json_body(request)
    spec = parse_namespace({"name": name, **body} if isinstance(body, dict) else body)
    if spec.name != name:
        raise InvalidInput(
            f"the body names the namespace {spec.name!r}, but the path names {name!r}"
        )
    has_quota = spec.guarantee or spec.limit
    agent_list = (await agent_list_for(request)).agent_list if has_quota else None
    capacity = dict(agent_list.active_total) if agent_list else {}
    return requests.ApplyNamespace(name, spec, force, capacity)


async def _agent_list(request: Request) -> AgentList | None:
    """Every open dashboard lists the namespaces, which must not cost a one-team site's master."""
    async with reading(request) as view:
        is_shared = bool(view.state.namespaces)
    return (await agent_list_for(request)).agent_list if is_shared else None
