"""The routes for deployments."""

from fastapi import Request, Response

from hasched.api.marathon import exchange
from hasched.api.routes.replica import reading
from hasched.scheduler.model.app_changes import CancelDeployment, RollBackDeployment
from hasched.views.marathon.deployments import running_deployments

router = exchange.new_router()


@router.get("/deployments")
@router.get("/deployments/")
async def list_deployments(request: Request) -> Response:
    async with reading(request) as view:
        found = running_deployments(view.state, exchange.namespace(request))
    return exchange.json_response(found)


@router.delete("/deployments/{deployment_id}")
async def delete_deployment(request: Request, deployment_id: str) -> Response:
    """Starts its reverse. With `force`, it only unlocks the apps."""
    kind = CancelDeployment if exchange.flag(request, "force") else RollBackDeployment
    return await exchange.deploy(request, kind(deployment_id))
