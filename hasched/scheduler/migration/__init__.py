"""Makes the records of a new store out of what Marathon has left on Mesos.

`new_records` makes the jobs, and `adopt` gives them their tasks and volumes. Neither has any effect
outside the state that it fills, so a dry run and a migration do the same.
"""

from hasched.proto.records_pb2 import Migration
from hasched.scheduler.migration.adoption import adopt, new_records
from hasched.scheduler.migration.listing import Agent, Problem, Task

__all__ = ["Agent", "Migration", "Problem", "Task", "adopt", "new_records"]
