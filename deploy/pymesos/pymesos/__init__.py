"""pymesos's scheduler and executor names, bound to `hasched.ha`.

pymesos's operator drivers and `pymesos.subprocess` have no counterpart here.
"""

import hasched.ha

__all__ = [
    "Executor",
    "MesosExecutorDriver",
    "MesosSchedulerDriver",
    "Scheduler",
    "decode_data",
    "encode_data",
]


def __getattr__(name: str) -> object:
    """Loads each name on first use, so that an executor does not import the scheduler's side."""
    if name not in __all__:
        raise AttributeError(f"hasched's replacement for pymesos has no {name!r}")
    return getattr(hasched.ha, name)
