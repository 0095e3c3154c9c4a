"""The names of `pymesos.interface`."""

from hasched.ha import Executor, ExecutorDriver, Scheduler, SchedulerDriver

__all__ = ["Executor", "ExecutorDriver", "Scheduler", "SchedulerDriver"]
