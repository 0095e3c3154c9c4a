"""Words the stored events of one namespace's apps and pods as Marathon's events.

A stored event is compact, so a task's ports and version are read from the present records. They
are empty if those are gone.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from hasched.proto.records_pb2 import Attempt, Event
from hasched.scheduler.model.apps import App, timestamp
from hasched.scheduler.model.lifecycle import passes_checks
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.model.task_ids import rank_of
from hasched.spec.names import namespace_of
from hasched.views.marathon import tasks
from hasched.views.marathon.apps import definition_document
from hasched.views.marathon.deployments import steps
from hasched.views.marathon.tasks import Document, moment

MAX_REMEMBERED = 2_000

# Those that give TASK_RUNNING give TASK_STARTING for a task that does not pass its checks.
_STATUSES = {
    Event.TASK_LAUNCHING: "TASK_STAGING",
    Event.TASK_RUNNING: "TASK_RUNNING",
    Event.TASK_ADOPTED: "TASK_RUNNING",
    Event.TASK_HEALTHY: "TASK_RUNNING",
    Event.TASK_READY: "TASK_RUNNING",
    Event.TASK_UNHEALTHY: "TASK_STARTING",
    Event.TASK_UNREADY: "TASK_STARTING",
    Event.TASK_STOPPING: "TASK_KILLING",
    Event.TASK_UNREACHABLE: "TASK_UNREACHABLE",
    Event.TASK_SUCCEEDED: "TASK_FINISHED",
    Event.TASK_FAILED: "TASK_FAILED",
    Event.TASK_KILLED: "TASK_KILLED",
    Event.TASK_LOST: "TASK_LOST",
}

Worded = Iterator[tuple[str, Document]]  # each event's type, and its own fields


class EventWording:
    """For one reader. `shown` takes out of a definition what that reader may not see."""

    def __init__(
        self, namespace: str, shown: Callable[[Document], Document], *, has_light_plans: bool
    ) -> None:
        self._namespace = namespace
        self._shown = shown
        self._has_light_plans = has_light_plans
        # By the ID of a deployment or a task. Each of a deployment's apps has its own events.
        self._last_said: OrderedDict[str, str] = OrderedDict()

    def documents(self, state: Records, stored: Sequence[tuple[float, Event]]) -> list[Document]:
        # A task's last event can come in the commit that deletes its job.
        app_ids = {event.job: event.app for _, event in stored if event.app}
        return [
            document(kind, at, fields)
            for at, event in stored
            for kind, fields in self._word(state, event, app_ids)
        ]

    def reminder(self, state: Records) -> Worded:
        """Repeats one task's status, since Traefik reads the apps again only after an event.

        It may have missed some between two streams, or failed to read while no replica led.
        """
        for name in state.index.apps.of_namespace.of(self._namespace):
            for task in map(state.attempts.__getitem__, state.index.jobs[name].live):
                app_id, status = state.jobs[name].app.id, tasks.task_state(task)
                yield "status_update_event", _status(state, app_id, task, status)
                return

    def _word(self, state: Records, event: Event, app_ids: dict[str, str]) -> Worded:
        if event.kind == Event.LEADER_CHANGED:
            yield from self.reminder(state)
        rank = None if event.job else rank_of(event.task)
        name = rank.job if rank else event.job
        if not name or namespace_of(name) != self._namespace:
            return
        job = state.jobs.get(name)
        if not (app_id := job.app.id if job else app_ids.get(name)):
            return
        if event.kind in _STATUSES:
            yield from self._of_task(state, app_id, event)
        elif event.deployment:
            yield from self._of_deployment(state, event)
        elif event.kind == Event.JOB_DELETED and event.app:
            if event.pod:
                yield "pod_deleted_event", {"clientIp": "", "uri": f"/v2/pods{event.app}"}
            yield "app_terminated_event", {"appId": event.app}

    def _of_task(self, state: Records, app_id: str, event: Event) -> Worded:
        task = state.attempts.get(event.task) or Attempt(id=event.task, host=event.host)
        status = _STATUSES[event.kind]
        if status == "TASK_RUNNING" and not passes_checks(task):
            status = "TASK_STARTING"
        is_check = event.kind in (Event.TASK_HEALTHY, Event.TASK_UNHEALTHY)
        if status in ("TASK_RUNNING", "TASK_STARTING") and task.stop_reason and not task.ended_at:
            status = "TASK_KILLING"  # a check's verdict does not bring it back
        update = _status(state, app_id, task, status)
        instance = {"instanceId": tasks.instance_id(task.id)}
        run_spec = instance | {"runSpecId": app_id, "runSpecVersion": update["version"]}
        if self._is_news(task.id, status):
            yield "status_update_event", update
            place = {"agentId": task.agent_id, "host": task.host}
            condition = status.removeprefix("TASK_").capitalize().replace("Lost", "Gone")
            yield "instance_changed_event", run_spec | place | {"condition": condition}
        if is_check:
            is_alive = event.kind == Event.TASK_HEALTHY
            subject = instance | {"appId": app_id, "taskId": task.id, "version": update["version"]}
            yield "health_status_changed_event", subject | {"alive": is_alive}
            yield "instance_health_changed_event", run_spec | {"healthy": is_alive}

    def _of_deployment(self, state: Records, event: Event) -> Worded:
        if event.kind == Event.DEPLOYMENT_STARTED:
            yield from self._of_request(state, event)
            kinds = ["deployment_info"]
        elif event.kind == Event.DEPLOYMENT_CANCELLED:
            kinds = ["deployment_failed"]
        else:
            kinds = [] if event.count else ["deployment_step_success", "deployment_success"]
        if kinds and self._is_news(event.deployment, kinds[0]):
            plan = self._plan(state, event.deployment)
            step = plan["steps"][0] if plan["steps"] else {"actions": []}
            for kind in kinds:
                yield kind, {"id": event.deployment, "plan": plan, "currentStep": step}

    def _of_request(self, state: Records, event: Event) -> Worded:
        job, version = (
            state.jobs.get(event.job),
            state.versions.get(key_of(event.job, event.version)),
        )
        if job is None or version is None or job.deleting:
            return
        if event.pod:
            verb = "created" if event.version == job.app.first_version else "updated"
            yield f"pod_{verb}_event", {"clientIp": "", "uri": f"/v2/pods{event.app}"}
        else:
            definition = self._shown(definition_document(App(job, version)))
            request = {"clientIp": "", "uri": f"/v2/apps{event.app}"}
            yield "api_post_event", request | {"appDefinition": definition}

    def _plan(self, state: Records, deployment_id: str) -> Document:
        """Its steps leave out the apps that have since been deleted, or deployed again."""
        names = sorted(state.index.apps.of_deployment.of(deployment_id))
        jobs = [state.jobs[name] for name in names]
        plan: Document = {"id": deployment_id, "steps": steps(jobs)}
        if jobs:
            plan["version"] = timestamp(jobs[0].app.deployment.at_ms)
        if not self._has_light_plans:
            # The Python client needs both. Early releases of Marathon put every app into each.
            plan["original"] = plan["target"] = {"id": "/"}
        return plan

    def _is_news(self, subject: str, what: str) -> bool:
        is_news = self._last_said.pop(subject, None) != what
        self._last_said[subject] = what
        if len(self._last_said) > MAX_REMEMBERED:
            self._last_said.popitem(last=False)
        return is_news


def document(kind: str, at: float, fields: Document) -> Document:
    return {"eventType": kind, "timestamp": moment(at), **fields}


def _status(state: Records, app_id: str, task: Attempt, status: str) -> Document:
    return {
        "appId": app_id,
        "taskId": task.id,
        "taskStatus": status,
        "message": task.message if status == tasks.TASK_STATES[task.state] else "",
        "version": tasks.version_of(state, task),
        **tasks.location(task),
    }
