"""Checks that the namespaces keep their teams apart, and that the cluster can honour them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from hasched.doctor.findings import Subject, listed
from hasched.documents import Check
from hasched.proto.records_pb2 import Namespace
from hasched.scheduler.memory.prerequisites import Policy, Prerequisites
from hasched.scheduler.model.state import Records
from hasched.spec.privileges import UNPRIVILEGED_ID, UNPRIVILEGED_USER, is_root

USERS = Subject("namespaces.users")
HOST_ACCESS = Subject("namespaces.host_access")
ROLES = Subject("namespaces.roles")
JOBS = Subject("namespaces.jobs")
GUARANTEES = Subject("namespaces.guarantees")

_REDEFINE = "with `hasched namespace apply FILE`."


def check_namespaces(state: Records, policy: Policy) -> Iterator[Check]:
    """Yields nothing for a site that has defined no namespace."""
    if state.namespaces:
        yield _users(state, policy)
        yield _host_access(state.namespaces)
        yield _roles(state.namespaces, policy)
        yield _jobs(state, policy)


def check_one(state: Records, policy: Policy, name: str) -> Iterator[Check]:
    """The checks of a definition, with only the findings that concern this namespace."""
    yield _users(state, policy, only=name)
    yield _host_access({name: state.namespaces[name]})
    yield _roles({name: state.namespaces[name]}, policy)


def check_guarantees(state: Records, total: Mapping[str, float]) -> Check:
    """`total` holds the resources of all active agents."""
    promised: Counter[str] = Counter()
    for namespace in state.namespaces.values():
        promised.update({each.name: each.thousandths for each in namespace.guarantee})
    excess = [
        f"{name} {amount / 1000:,.10g} of {total.get(name, 0):,.10g}"
        for name, amount in sorted(promised.items())
        if amount > round(total.get(name, 0) * 1000)
    ]
    if excess:
        detail = f"the guarantees add up to more than the active agents have: {listed(excess)}"
        return GUARANTEES.warning(detail, f"Add agents, or lower a guarantee {_REDEFINE}")
    return GUARANTEES.ok("the active agents can meet all guarantees at once")


def _users(state: Records, policy: Policy, only: str | None = None) -> Check:
    sharing: defaultdict[str, set[str]] = defaultdict(set)  # namespaces, by user
    for name, namespace in state.namespaces.items():
        for user in namespace.users or [policy.user]:
            sharing[UNPRIVILEGED_USER if user == UNPRIVILEGED_ID else user].add(name)
    with_docker = set()
    for spec in filter(None, map(state.current_spec, state.jobs)):
        if spec.uses_docker:
            with_docker.add(spec.namespace)
        if spec.namespace not in state.namespaces and (spec.user or not spec.uses_docker):
            sharing[spec.user or policy.user].add(spec.namespace)
    # `nobody` owns docker tasks' sandboxes. That matters only if a task on the host is `nobody`.
    if UNPRIVILEGED_USER in sharing:
        sharing[UNPRIVILEGED_USER] |= with_docker
    shared = [
        f"{user} in {listed(sorted(names))}"
        for user, names in sorted(sharing.items())
        if len(names) > 1 and (only is None or only in names)
    ]
    if shared:
        detail = (
            "namespaces share a Unix user, so their tasks can read each other's variables, "
            f"secrets and files: {'; '.join(shared[:4])}"
        )
        return USERS.warning(detail, f"Give each namespace `users` of its own {_REDEFINE}")
    return USERS.ok("no two namespaces share a Unix user")


def _host_access(namespaces: Mapping[str, Namespace]) -> Check:
    """Granting it is the admin's choice. A root user gives it unawares."""
    rows = sorted(namespaces.items())
    if unaware := [n for n, each in rows if not each.host_access and any(map(is_root, each.users))]:
        detail = f"root is among the `users`, so `host_access: false` is void: {listed(unaware)}"
        return HOST_ACCESS.warning(detail, f"Take root out of `users` {_REDEFINE}")
    granted = [name for name, each in rows if each.host_access]
    return HOST_ACCESS.ok(f"granted to {listed(granted) or 'no defined namespace'}")


def _roles(namespaces: Mapping[str, Namespace], policy: Policy) -> Check:
    lacking = [
        f"{role} in {name}"
        for name, namespace in sorted(namespaces.items())
        for role in namespace.roles
        if role not in policy.roles
    ]
    if lacking:
        detail = f"roles that --roles lacks, so that their jobs wait: {listed(lacking)}"
        return ROLES.warning(detail, f"Add them on every replica, or take them out {_REDEFINE}")
    return ROLES.ok("--roles has every namespace's roles")


def _jobs(state: Records, policy: Policy) -> Check:
    violation = Prerequisites(state, policy).violation
    specs = filter(None, map(state.current_spec, state.jobs))
    if barred := sorted(spec.full_name for spec in specs if violation(spec)):
        detail = f"no longer allowed by their namespace, so they start no task: {listed(barred)}"
        return JOBS.warning(detail, "Correct and apply each job's file, or allow what it uses.")
    return JOBS.ok("every job keeps to its namespace's rules")
