"""The names of `pymesos.executor`."""

from hasched.ha import MesosExecutorDriver

__all__ = ["MesosExecutorDriver"]
