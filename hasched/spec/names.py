"""Full names. Outside the default namespace, a job or a secret is known as `name@namespace`.

The store and the scheduler use only full names, and a task's ID begins with that of its job.
"""

DEFAULT_NAMESPACE = "default"


def full_name(namespace: str, name: str) -> str:
    return name if namespace == DEFAULT_NAMESPACE else f"{name}@{namespace}"


def namespace_of(full: str) -> str:
    return full.partition("@")[2] or DEFAULT_NAMESPACE


def short_name(full: str) -> str:
    return full.partition("@")[0]
