"""The one place that decides whether a token allows a request.

It works out the store's key for what the request names, and checks the namespace that this key
belongs to. `?namespace=` only completes a short name, so it cannot vouch for anything.
"""

import json
import re
from collections.abc import Callable, Mapping

from starlette.datastructures import QueryParams

from hasched.api.access.rights import Caller, Rights
from hasched.api.access.rules import Rule, Subject
from hasched.errors import Denied, InvalidInput
from hasched.spec.names import (
    ALL_NAMESPACES,
    DEFAULT_NAMESPACE,
    namespace_of,
    one_namespace,
    resolve,
)
from hasched.spec.values import NAMESPACE_NAME, namespace_name


def check_scope(name: str, rights: Rights, rule: Rule) -> None:
    """Raises Denied if the token can use the route on nothing at all. This needs no body."""
    if rule.scope != "read" and rights.scope not in (rule.scope, "admin"):
        raise Denied(f"the token {name!r} may only {rights}; this needs the scope `{rule.scope}`")
    if rule.subject is Subject.CLUSTER and rights.namespaces is not None:
        raise Denied(f"{_confinement(name, rights)}; this needs a cluster-wide token")


def authorize(
    name: str,
    rights: Rights,
    rule: Rule,
    path: Mapping[str, str],
    query: QueryParams,
    body: bytes,
    job_with: Callable[[str], str | None],
) -> Caller:
    """Raises Denied, or InvalidInput. `body` is needed only for a job file.

    `job_with` gives the job of a task or a volume, since a migrated one's ID does not.
    """
    check_scope(name, rights, rule)
    choice = _choice_in(query)
    chosen = one_namespace(choice)
    target, namespace, job = None, chosen, None
    match rule.subject:
        case Subject.NAME:
            target = resolve(path["name"], chosen)
        case Subject.JOB_FILE:
            target = resolve(path["name"], chosen or _namespace_in(body))
        case Subject.TASK:
            # What is no task's ID may be a job's name, which the answer then points out.
            task_id = path["task_id"]
            target = task_id if (job := job_with(task_id)) else resolve(task_id, chosen)
        case Subject.VOLUME:
            job = job_with(target := path["volume_id"])
        case Subject.LIST | Subject.OVERVIEW if "job" in query:
            target = resolve(query["job"], chosen)
        case Subject.LIST if choice is None and rights.may_read(DEFAULT_NAMESPACE):
            namespace = DEFAULT_NAMESPACE
        case Subject.MARATHON if chosen is None:
            own = rights.namespaces or ()
            namespace = min(own) if len(own) == 1 else DEFAULT_NAMESPACE
        case Subject.NAMESPACE:
            namespace = path["name"]
        case Subject.SHARED | Subject.CLUSTER:
            namespace = None
    if target is not None:
        namespace = namespace_of(job or target)
    if namespace is not None and not rights.may_read(namespace):
        advice = _advice(rights) if not chosen and target and "@" not in (job or target) else ""
        if rule.subject is Subject.MARATHON and not chosen:
            advice = "; use a token of one namespace, or add ?namespace="
        raise Denied(f"{_confinement(name, rights)}, not in the namespace {namespace!r}{advice}")
    return Caller(name, rights, target, namespace, chose_one=chosen is not None)


def _confinement(name: str, rights: Rights) -> str:
    return f"the token {name!r} works only in {', '.join(sorted(rights.namespaces or ()))}"


def _advice(rights: Rights) -> str:
    """For a short name, which meant `default`."""
    own = sorted(rights.namespaces or ())
    return f"; give --namespace {own[0]}" if len(own) == 1 else "; choose one with --namespace"


def _choice_in(query: QueryParams) -> str | None:
    if len(given := set(query.getlist("namespace"))) > 1:
        raise InvalidInput("namespace: a request names at most one")
    if given == {ALL_NAMESPACES}:
        return ALL_NAMESPACES
    try:
        return namespace_name(given.pop()) if given else None
    except ValueError as error:
        raise InvalidInput(f"namespace: {error}") from None


def _namespace_in(body: bytes) -> str | None:
    """The route words what is wrong with a body, and refuses a job that is not the target."""
    try:
        namespace = str(json.loads(body)["namespace"])
    except (ValueError, RecursionError, TypeError, KeyError):
        return None
    return namespace if re.fullmatch(NAMESPACE_NAME, namespace) else None
