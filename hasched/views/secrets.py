"""Secrets: where each comes from, and which jobs use it."""

from hasched import documents
from hasched.proto.secrets_pb2 import Secret
from hasched.scheduler.model.lookup import users_of_secret
from hasched.scheduler.model.requests import SecretChanged
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of, short_name
from hasched.views.words import moment

MAX_JOBS_LISTED = 100


def secret_names(view: View) -> set[str]:
    state = view.state
    found = {*state.secrets, *view.prerequisites.secrets.in_folder}
    return found | {
        name for name in state.index.secrets.named_by.keys() - found if is_known(view, name)
    }


def is_known(view: View, name: str) -> bool:
    """Whether the secret exists, or a job uses it though it does not."""
    exists = name in view.state.secrets or name in view.prerequisites.secrets.in_folder
    return exists or bool(users_of_secret(view.state, name))


def secret_status(view: View, name: str) -> documents.SecretStatus:
    return _status(view, name, view.state.secrets.get(name))


def changed_secret(view: View, result: SecretChanged) -> documents.ChangedSecret:
    blocked = {
        spec.name: missing.detail
        for spec in filter(None, map(view.state.current_spec, result.restarted))
        if (missing := view.prerequisites.first_missing(spec))
    }
    return documents.ChangedSecret(
        **dict(_status(view, result.secret.name, result.secret)),
        change=result.change,
        restarted=[name for name in map(short_name, result.restarted) if name not in blocked],
        blocked=blocked,
    )


def rekey_result(view: View, key_id: str) -> documents.RekeyResult:
    count = len(view.state.index.secrets.of_key.of(key_id))
    left = len(view.state.secrets) + len(view.state.webhooks) - count
    return documents.RekeyResult(key=key_id, secrets=count, left=left)


def _status(view: View, name: str, stored: Secret | None) -> documents.SecretStatus:
    users, has_file = (
        users_of_secret(view.state, name),
        name in view.prerequisites.secrets.in_folder,
    )
    status = documents.SecretStatus(
        name=short_name(name),
        namespace=namespace_of(name),
        source="stored" if stored else "folder" if has_file else "missing",
        usable=view.prerequisites.why_no_secret(name) is None,
        jobs=[short_name(job) for job in users[:MAX_JOBS_LISTED]],
        job_count=len(users),
    )
    if stored:
        status.version, status.updated_at = stored.version, moment(stored.updated_at)
        status.by, status.key, status.hides_file = stored.by or None, stored.key_id, has_file
    return status
