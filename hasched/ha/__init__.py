"""High availability for any Mesos framework, behind pymesos's names. See docs/library.md.

The names load on first use, so that an executor does not import the scheduler's side.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hasched.ha.application import NotLeading
    from hasched.ha.dicts import decode_data, encode_data
    from hasched.ha.driver.callbacks import Scheduler
    from hasched.ha.driver.calls import SchedulerDriver
    from hasched.ha.driver.replicated.launches import LaunchRefused
    from hasched.ha.driver.scheduler_driver import MesosSchedulerDriver
    from hasched.ha.executor.driver import ExecutorDriver, MesosExecutorDriver
    from hasched.ha.executor.interface import Executor

__all__ = [
    "Executor",
    "ExecutorDriver",
    "LaunchRefused",
    "MesosExecutorDriver",
    "MesosSchedulerDriver",
    "NotLeading",
    "Scheduler",
    "SchedulerDriver",
    "decode_data",
    "encode_data",
]

_MODULES = {
    "Executor": "executor.interface",
    "ExecutorDriver": "executor.driver",
    "LaunchRefused": "driver.replicated.launches",
    "MesosExecutorDriver": "executor.driver",
    "MesosSchedulerDriver": "driver.scheduler_driver",
    "NotLeading": "application",
    "Scheduler": "driver.callbacks",
    "SchedulerDriver": "driver.calls",
    "decode_data": "dicts",
    "encode_data": "dicts",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
