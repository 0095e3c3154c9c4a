"""A highly available scheduler for Mesos. These names are its whole Python interface.

They load on first use, so that importing one part of the package does not pay for the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from hasched.errors import (
    Conflict,
    Denied,
    EventsLost,
    HaschedError,
    InvalidInput,
    InvalidJob,
    NotFound,
    Unavailable,
)

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.spec.files import load_jobs, load_namespaces, load_variables
    from hasched.spec.job import Job
    from hasched.spec.namespace import Namespace

    __version__: str

__all__ = [
    "Client",
    "Conflict",
    "Denied",
    "EventsLost",
    "HaschedError",
    "InvalidInput",
    "InvalidJob",
    "Job",
    "Namespace",
    "NotFound",
    "Unavailable",
    "__version__",
    "load_jobs",
    "load_namespaces",
    "load_variables",
]

_HOMES = {
    "Client": "hasched.client",
    "Job": "hasched.spec.job",
    "load_jobs": "hasched.spec.files",
    "Namespace": "hasched.spec.namespace",
    "load_namespaces": "hasched.spec.files",
    "load_variables": "hasched.spec.files",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            value = import_module("importlib.metadata").version(__name__)
        elif name in _HOMES:
            value = getattr(import_module(_HOMES[name]), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return __all__
