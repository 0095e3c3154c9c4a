"""Full names. Outside the default namespace, a job or a secret is known as `name@namespace`.

The store and the scheduler use only full names, and a task's ID begins with that of its job.
"""

DEFAULT_NAMESPACE = "default"


def full_name(namespace: str, name: str) -> str:
    return name if namespace == DEFAULT_NAMESPACE else f"{name}@{namespace}"


def namespace_of(full: str) -> str:
    """It takes a task's or a volume's ID too, since a namespace's name has no dot."""
    return full.partition("@")[2].partition(".")[0] or DEFAULT_NAMESPACE


def resolve(name: str, namespace: str | None) -> str:
    """The full name for what a user typed. A name that has its namespace keeps it."""
    if "@" in name:
        return name.removesuffix(f"@{DEFAULT_NAMESPACE}")
    return full_name(namespace or DEFAULT_NAMESPACE, name)


def short_name(full: str) -> str:
    return full.partition("@")[0]
