"""What a namespace lets its jobs use: Unix users, Mesos roles, and access to the agent itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hasched.errors import InvalidJob
from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.model.state import Records
from hasched.spec.host_access import host_access
from hasched.spec.job import Job as Spec
from hasched.spec.job import parse_job
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.units import format_duration

# A borrower's grace is the time for which it can keep another namespace from its guarantee.
MAX_PREEMPTIBLE_GRACE_S = 600.0
MAX_PREEMPTIBLE_DELAY_S = 60.0
_MAX_NAMED = 5
_OWN_LABELS = "hasched."


class ReplicaDefaults(NamedTuple):
    """What the leader's settings give a stored job that names no user or role."""

    user: str
    role: str
    allow_root: bool


class Violation(NamedTuple):
    detail: str
    way_out: str


def unnamed_keys(state: Records, spec: Spec) -> list[str]:
    """The keys that the job leaves to its namespace."""
    if (namespace := state.namespaces.get(spec.namespace)) is None:
        return []
    lists = {"user": namespace.users, "role": namespace.roles}
    return [key for key, listed in lists.items() if listed and getattr(spec, key) is None]


def with_defaults(state: Records, spec: Spec) -> Spec:
    """The spec to store, with its namespace's user and role where it names none.

    A job keeps the default that it was given for as long as that is listed. So a list in another
    order restarts nothing, and does not part a service from its volumes.
    """
    for key in unnamed_keys(state, spec):
        namespace, job = state.namespaces[spec.namespace], state.jobs.get(spec.full_name)
        choices = _users_by_fit(namespace, spec) if key == "user" else list(namespace.roles)
        stored = state.current_spec(job.name) if job and key in job.defaulted else None
        if stored and (key == "role" or _wants_user_id(stored) == _wants_user_id(spec)):
            choices.sort(key=lambda choice: choice != getattr(stored, key))
        form = spec.normal_form()
        spec = next(_valid(form | {key: choice} for choice in choices), spec)
    return spec


def violation(
    state: Records, replica: ReplicaDefaults, spec: Spec, *, confined: bool = False
) -> Violation | None:
    """The first thing in the job that its namespace does not allow.

    With no record, `default` allows everything, or to a `confined` request nothing.
    """
    namespace = state.namespaces.get(spec.namespace)
    if namespace is None and not confined:
        return None
    limits = {"stop_grace": MAX_PREEMPTIBLE_GRACE_S, "stop_delay": MAX_PREEMPTIBLE_DELAY_S}
    for key, most_s in limits.items():
        if getattr(spec, key) > most_s and _can_be_evicted(state, spec):
            most = format_duration(most_s)
            return Violation(
                f"{key!r} is over {most}, and an eviction would keep others waiting for so long",
                "shorten it for as long as the job has preemptible tasks",
            )
    return next(_violations(namespace or Namespace(name=spec.namespace), replica, spec), None)


def _can_be_evicted(state: Records, spec: Spec) -> bool:
    """A kill gives the job's present grace to the tasks of its earlier versions too."""
    index = state.index.of_job(spec.full_name)
    versions = [index.runs[number].version for number in index.open_runs]
    versions += [revision.version for revision in index.wanted]
    return any(each and each.preemptible for each in (spec, *map(index.readable, versions)))


def _violations(namespace: Namespace, replica: ReplicaDefaults, spec: Spec) -> Iterator[Violation]:
    yield from _unlisted(namespace, "user", spec.user, namespace.users, replica.user)
    yield from _unlisted(namespace, "role", spec.role, namespace.roles, replica.role)
    if any(label.startswith(_OWN_LABELS) for label in spec.labels):
        detail = f"'labels' has a name that begins with {_OWN_LABELS!r}, as hasched's own do"
        yield Violation(detail, "rename that label")
    if namespace.host_access:
        return
    lacks = f"namespace {namespace.name!r} has no host access"
    grant = f"have an admin set 'host_access: true' {_in(namespace)}"
    for key, effect, alternative in host_access(spec):
        yield Violation(f"{key!r} {effect}, and {lacks}", f"{alternative}, or {grant}")
    # In any other namespace, the launch gives such a container an unprivileged user.
    is_default = spec.namespace == DEFAULT_NAMESPACE
    if is_default and replica.allow_root and spec.uses_docker and not spec.user:
        detail = f"with no 'user', --allow-root lets the container run as root, and {lacks}"
        yield Violation(detail, f"name a 'user', or {grant}")


def _unlisted(
    namespace: Namespace, key: str, named: str | None, listed: Sequence[str], default: str
) -> Iterator[Violation]:
    if (named or default) in (listed or (default,)):
        return
    name, rest = repr(namespace.name), " and others" * (len(listed) > _MAX_NAMED)
    allowed = ", ".join(map(repr, listed[:_MAX_NAMED])) + rest
    allowed = allowed or f"the replicas' default, {default!r}"
    what = f"'{key}: {named}' is not allowed" if named else f"it has no {key!r}"
    change = "name one of those" if listed else f"leave {key!r} out"
    yield Violation(
        f"{what}, and namespace {name} may use only {allowed}",
        f"{change}, or have an admin add {named or default!r} to '{key}s' {_in(namespace)}",
    )


def _in(namespace: Namespace) -> str:
    return f"for {namespace.name!r} with `hasched namespace apply FILE`"


def _users_by_fit(namespace: Namespace, spec: Spec) -> list[str]:
    return sorted(namespace.users, key=lambda user: user.isdecimal() != _wants_user_id(spec))


def _wants_user_id(spec: Spec) -> bool:
    """Docker looks a name up in the image, which seldom has it. Mesos knows users only by name."""
    return spec.uses_docker and not spec.volumes


def _valid(forms: Iterator[dict[str, object]]) -> Iterator[Spec]:
    """Not every default suits every job: Mesos keeps no volume for the role '*'."""
    for form in forms:
        try:
            yield parse_job(form)
        except InvalidJob:
            continue
