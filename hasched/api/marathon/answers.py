"""How `/v2` words the result of a deployment. The scheduler calls this during its step."""

import json
from http import HTTPStatus
from typing import Any

from hasched.api.marathon.errors import refusal
from hasched.scheduler.commands.app_goals import group_id_of
from hasched.scheduler.model import app_changes as changes
from hasched.scheduler.model import apps, requests
from hasched.scheduler.model.requests import Answer, Result
from hasched.scheduler.view import View
from hasched.views.marathon.apps import definition_document

_NO_TASKS = dict.fromkeys(("tasksStaged", "tasksRunning", "tasksHealthy", "tasksUnhealthy"), 0)


class DeploymentWording:
    """The scheduler's `Wording`.

    An answer has `deploymentId` and `version`, and may have the `location` of what is new, and
    the `definition` that Marathon answers with. `exchange.deploy` makes a response of those.
    """

    def answer(self, view: View, command: requests.Command, result: Result) -> Answer:
        if not isinstance(command, requests.Deploy) or not isinstance(result, changes.Deployed):
            raise TypeError(f"{type(command).__name__} is not a deployment")
        change, status = command.change, HTTPStatus.OK
        document = {"deploymentId": result.id, "version": apps.timestamp(result.at_ms)}
        new = [job.app.id for job in result.changed if not job.app.deployment.previous_version]
        match change:
            case changes.PutApps([_], mode, is_pod) if new and (mode == "create" or not is_pod):
                status, document["location"] = HTTPStatus.CREATED, new[0]
            case changes.PutGroup(must_be_new=True):
                status, document["location"] = HTTPStatus.CREATED, group_id_of(change)
            case changes.CancelDeployment() | changes.DeleteApp(is_pod=True):
                status = HTTPStatus.ACCEPTED
        return self.restore(view, command, _answer(status, document))

    def refusal(self, error: Exception) -> Answer:
        return refusal(error)

    def shorten(self, answer: Answer) -> Answer:
        document = json.loads(answer.body)
        document.pop("definition", None)
        return _answer(answer.status, document)

    def restore(self, view: View, command: requests.Command, stored: Answer) -> Answer:
        """Once that version is no longer kept, the definition is the one that was sent."""
        if stored.status >= HTTPStatus.BAD_REQUEST or not isinstance(command, requests.Deploy):
            return stored
        change, document = command.change, json.loads(stored.body)
        if not isinstance(change, changes.PutApps) or not (
            change.is_pod or change.mode == "create"
        ):
            return stored
        [given], at_ms = change.definitions, apps.parse_timestamp(document["version"])
        app = apps.app_if_any(view.state, command.namespace, given["id"])
        then = [v for v in apps.versions_of(view.state, app) if v.at_ms <= at_ms] if app else []
        shown = definition_document(then[0]) if then else {**given, "version": document["version"]}
        if not change.is_pod:
            shown |= _NO_TASKS | {"tasks": [], "deployments": [{"id": document["deploymentId"]}]}
        return _answer(stored.status, document | {"definition": shown})


DEPLOYMENT = DeploymentWording()


def _answer(status: int, document: dict[str, Any]) -> Answer:
    return Answer(int(status), json.dumps(document, separators=(",", ":")).encode())
