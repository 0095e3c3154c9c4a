"""An app's tasks, as Marathon's API words them."""

from typing import Any

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.apps import App
from hasched.scheduler.view import View


def task_fields(view: View, app: App, embeds: set[str]) -> dict[str, Any]:
    """What these embeds add to an app."""
    if "counts" not in embeds:
        return {}
    tasks = [view.state.attempts[each] for each in view.state.index.jobs[app.job.name].live]
    running = [task for task in tasks if task.state == Attempt.RUNNING]
    return {
        "tasksStaged": sum(task.state == Attempt.LAUNCHING for task in tasks),
        "tasksRunning": len(running),
        "tasksHealthy": sum(task.health == Attempt.PASSING for task in running),
        "tasksUnhealthy": sum(task.health == Attempt.FAILING for task in running),
    }
