"""A small library for writing custom executors: pass a function to `serve`."""

from hasched.envelope import MAX_MESSAGE_BYTES
from hasched.executor.runtime import serve
from hasched.executor.task import Task

__all__ = ["MAX_MESSAGE_BYTES", "Task", "serve"]
