"""The names of `pymesos.scheduler`."""

from hasched.ha import MesosSchedulerDriver

__all__ = ["MesosSchedulerDriver"]
