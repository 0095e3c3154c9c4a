"""The answer to an operator's GET_FRAMEWORKS. Unlike Mesos, the stand-in omits removed ones."""

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Request, Response, document
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.proto import operator_pb2 as operator


def answer(master: Master, request: Request) -> Response:
    if (form := formats.choose(request.headers.get("accept", "*/*"))) is None:
        return formats.NOT_ACCEPTABLE
    if form == formats.JSON:
        return document(to_json(list_frameworks(master)))
    return Response(200, list_frameworks(master).SerializeToString(), {"Content-Type": form})


def list_frameworks(master: Master) -> operator.Response:
    response = operator.Response(type=operator.Response.GET_FRAMEWORKS)
    response.get_frameworks.SetInParent()
    for framework in master.cluster.frameworks.values():
        is_subscribed = framework.stream_id is not None
        response.get_frameworks.frameworks.add(
            framework_info=framework.profile.info, active=is_subscribed, connected=is_subscribed
        )
    return response
