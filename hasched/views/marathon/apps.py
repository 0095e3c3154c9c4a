"""Marathon's documents for apps, pods and groups.

They have no field that Marathon lacks, since some of its clients fail on one.
"""

import posixpath
from collections.abc import Iterable
from typing import Any

from hasched.imports.marathon.definitions import with_instances
from hasched.scheduler.model.app_index import groups_around
from hasched.scheduler.model.apps import EDITED_LABEL, App, timestamp
from hasched.scheduler.view import View
from hasched.views.marathon.tasks import task_fields

Document = dict[str, Any]


def definition_document(app: App) -> Document:
    """One version of an app or a pod."""
    kept, document = app.version.definition, dict(app.definition)
    if app.job.stopped and app.version.number == app.job.version:
        document = with_instances(document, 0)
    if kept.edited:
        document["labels"] = document.get("labels", {}) | {EDITED_LABEL: "true"}
    document["version"] = timestamp(kept.at_ms)
    if not app.is_pod:
        document["versionInfo"] = {
            "lastScalingAt": timestamp(kept.scaled_at_ms),
            "lastConfigChangeAt": timestamp(kept.configured_at_ms),
        }
    return document


def app_document(view: View, app: App, embeds: set[str]) -> Document:
    """`embeds` are named without their prefix, as in "tasks"."""
    document = definition_document(app) | task_fields(view, app, embeds)
    if "deployments" in embeds:
        latest = app.job.app.deployment.id
        is_running = latest in view.state.index.apps.deploying
        document["deployments"] = [{"id": latest}] if is_running else []
    return document


def group_document(
    group_id: str, members: Iterable[tuple[App, Document]], embeds: set[str]
) -> Document:
    """`embeds` says which of "apps", "pods" and "groups" it lists."""
    groups = {group_id: _empty_group(group_id, embeds)}
    for app, document in members:
        around = groups_around(app.id)
        for each in around[around.index(group_id) :]:
            if each not in groups:
                groups[each] = _empty_group(each, embeds)
                groups[posixpath.dirname(each)].get("groups", []).append(groups[each])
            groups[each]["dependencies"] = app.group_dependencies.get(each, [])
            groups[each]["version"] = max(groups[each]["version"], document["version"])
        groups[around[-1]].get("pods" if app.is_pod else "apps", []).append(document)
    return groups[group_id]


def _empty_group(group_id: str, embeds: set[str]) -> Document:
    lists: Document = {key: [] for key in ("apps", "pods", "groups") if key in embeds}
    return {"id": group_id, "dependencies": [], "version": timestamp(0), **lists}
