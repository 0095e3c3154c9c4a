"""How the /v1 API words the result of a command: an HTTP status and a document.

The scheduler calls these during its step, so that an answer is stored with the command's effect.
"""

import base64
import json
from datetime import datetime
from http import HTTPStatus
from typing import assert_never

from pydantic import BaseModel

from hasched import documents, views
from hasched.api.access.rights import ADMIN
from hasched.doctor.namespace_changes import warnings
from hasched.errors import Conflict, Denied, InvalidInput, NotFound
from hasched.proto.records_pb2 import Attempt, Cluster, Drain, Epoch, Job, Message, Run, Volume
from hasched.scheduler.model import requests
from hasched.scheduler.model.app_changes import Deployed
from hasched.scheduler.model.requests import (
    Answer,
    Applied,
    Gone,
    KeyReused,
    Result,
    StraysHandled,
    TryLater,
    VersionMismatch,
)
from hasched.scheduler.model.state import key_of
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE, full_name
from hasched.views.backfills import backfill_status
from hasched.views.jobs import gone_job_status
from hasched.views.namespaces import namespace_status
from hasched.views.secrets import changed_secret, rekey_result
from hasched.views.tasks import as_text
from hasched.views.webhooks import webhook_status
from hasched.views.words import moment

MAX_WHOLE_ANSWER_BYTES = 2_048

_REFUSALS = {
    InvalidInput: HTTPStatus.BAD_REQUEST,
    Denied: HTTPStatus.FORBIDDEN,
    NotFound: HTTPStatus.NOT_FOUND,
    VersionMismatch: HTTPStatus.PRECONDITION_FAILED,
    Conflict: HTTPStatus.CONFLICT,
    KeyReused: HTTPStatus.UNPROCESSABLE_ENTITY,
    TryLater: HTTPStatus.TOO_MANY_REQUESTS,
}


class V1Wording:
    """The scheduler's `Wording`, where each method is described."""

    def answer(self, view: View, command: requests.Command, result: Result) -> Answer:
        status = HTTPStatus.OK
        if isinstance(command, requests.Delete | requests.Send | requests.PurgeVolume):
            status = HTTPStatus.ACCEPTED
        elif isinstance(command, requests.Trigger) or _is_new(result):
            status = HTTPStatus.CREATED
        elif isinstance(result, requests.SecretChanged) and result.change == "created":
            is_put = isinstance(command, requests.SetSecret) and not command.rotate
            status = HTTPStatus.CREATED if is_put else status
        document = _document(view, result)
        if isinstance(command, requests.ApplyNamespace):
            document = document.model_copy(update={"warnings": list(warnings(view, command))})
        return _answer(status, document)

    def refusal(self, error: Exception) -> Answer:
        status, detail = _REFUSALS.get(type(error)), str(error)
        if status is None:
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            detail = f"nothing was changed, because of {type(error).__name__}: {error}"
        return _answer(status, documents.Problem(title=status.phrase, status=status, detail=detail))

    def shorten(self, answer: Answer) -> Answer:
        if len(answer.body) <= MAX_WHOLE_ANSWER_BYTES:
            return answer
        document = json.loads(answer.body)
        empty: dict[str, object] = {"spec": {}, "text": None, "data_base64": ""}
        return _with(answer, document | {key: empty[key] for key in empty if document.get(key)})

    def restore(self, view: View, command: requests.Command, stored: Answer) -> Answer:
        """A spec stays empty if its version is no longer kept."""
        document = json.loads(stored.body)
        if isinstance(command, requests.Send) and stored.status < HTTPStatus.BAD_REQUEST:
            document["data_base64"] = base64.b64encode(command.data).decode()
            document["text"] = as_text(command.data)
        elif document.get("spec") != {}:
            return stored
        else:
            name = full_name(document.get("namespace", DEFAULT_NAMESPACE), document["name"])
            job = view.state.jobs.get(name)
            version = view.state.versions.get(key_of(name, document["version"]))
            created_at = datetime.fromisoformat(document["created_at"])
            if job and version and moment(job.created_at) == created_at:
                document["spec"] = json.loads(version.spec_json)
            elif isinstance(command, requests.Apply):
                document["spec"] = command.spec.normal_form()
        return _with(stored, document)


V1 = V1Wording()


def _is_new(result: Result) -> bool:
    if isinstance(result, requests.NamespaceChanged | requests.WebhookChanged):
        return result.change == "created"
    return isinstance(result, Applied) and result.is_new


def _document(view: View, result: Result) -> BaseModel:
    match result:
        case Applied(job, change):
            return documents.AppliedJob(**dict(views.job_status(view, job)), change=change)
        case Job():
            return views.job_status(view, result)
        case requests.NamespaceChanged(namespace, change):
            return documents.AppliedNamespace(
                **dict(namespace_status(view.state, namespace)), change=change
            )
        case requests.SecretChanged():
            return changed_secret(view, result)
        case requests.Rekeyed(key_id):
            return rekey_result(view, key_id)
        case requests.WebhookChanged(webhook, progress, change):
            status = webhook_status(webhook, progress, view.now)
            return documents.ChangedWebhook(**dict(status), change=change)
        case requests.WebhookTested(name, error):
            return documents.WebhookTest(name=name, error=error)
        case Gone(name):
            return gone_job_status(view, name)
        case requests.Backfilled(name, backfill):
            return backfill_status(view.state, name, backfill)
        case Run():
            return views.run_status(view.state, result)
        case Attempt():
            return views.task_status(result)
        case Message():
            return views.message(view.state, result)
        case Volume():
            return views.volume_status(view.state, result)
        case Drain():
            return views.drain_status(view, result.host, ADMIN.may_read)
        case StraysHandled(done, refused, held_jobs):
            return documents.StrayResult(done=done, refused=refused, held=sorted(held_jobs))
        case Epoch(leader=name, number=epoch):
            return documents.Handover(previous=name, leader=name, epoch=epoch)
        case Cluster(paused=paused, tearing_down=tearing_down):
            framework_id = view.framework_id
            return documents.Mode(
                paused=paused, framework_id=framework_id, tearing_down=tearing_down
            )
        case Deployed() | requests.Killed():
            raise TypeError("only /v2 words this")
    assert_never(result)


def _answer(status: HTTPStatus, document: BaseModel) -> Answer:
    return Answer(status.value, document.model_dump_json(exclude={"shown_state"}).encode())


def _with(answer: Answer, document: object) -> Answer:
    body = json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
    return Answer(answer.status, body)
