"""Full names. Outside the default namespace, a job or a secret is known as `name@namespace`.

The store and the scheduler use only full names, and a task's ID begins with that of its job.
"""

DEFAULT_NAMESPACE = "default"
# As a choice of namespace: lists hold all that the token may read. All else is as with no choice.
ALL_NAMESPACES = "*"


def full_name(namespace: str, name: str) -> str:
    return name if namespace == DEFAULT_NAMESPACE else f"{name}@{namespace}"


def namespace_of(full: str) -> str:
    """It takes a task's or a volume's ID too, since a namespace's name has no dot."""
    return full.partition("@")[2].partition(".")[0] or DEFAULT_NAMESPACE


def one_namespace(chosen: str | None) -> str | None:
    """The namespace that was chosen, if it was a single one."""
    return None if chosen == ALL_NAMESPACES else chosen


def resolve(name: str, namespace: str | None) -> str:
    """The full name for what a user typed. A name that has its namespace keeps it."""
    if "@" in name:
        return name.removesuffix(f"@{DEFAULT_NAMESPACE}")
    return full_name(one_namespace(namespace) or DEFAULT_NAMESPACE, name)


def short_name(full: str) -> str:
    return full.partition("@")[0]
