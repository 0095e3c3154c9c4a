"""Which other namespaces' jobs a document may name."""

from collections.abc import Callable

from hasched.spec.names import namespace_of

# Takes a namespace, and says whether the caller may read it.
MayRead = Callable[[str], bool]


def no_other(namespace: str) -> bool:
    """The default, so that a route which forgets to say what its caller may read leaks nothing."""
    return False


def if_visible(other: str, job: str, may_read: MayRead) -> str | None:
    """The full name of another job, if a document about `job` may have it."""
    namespace = namespace_of(other)
    return other if other and (namespace == namespace_of(job) or may_read(namespace)) else None
