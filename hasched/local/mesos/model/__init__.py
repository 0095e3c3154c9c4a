"""A model of how Mesos behaves. It has no I/O, clock, threads or global randomness.

The stand-in's server and the simulator both drive it through `Datacenter`.
"""

from hasched.local.mesos.model.datacenter import Datacenter
from hasched.local.mesos.model.host import AgentSpec, Host
from hasched.local.mesos.model.messages import CheckpointedResources
from hasched.local.mesos.model.observer import Observer
from hasched.local.mesos.model.outputs import (
    Answer,
    Answered,
    Checkpoint,
    ExecutorEvent,
    ExecutorStreamEnded,
    Fetch,
    LeaderChanged,
    MasterChanged,
    Output,
    Probe,
    ResourcesCheckpointed,
    SavedTask,
    SignalProcess,
    StartExecutor,
    StartProcess,
    StreamEnded,
    StreamEvent,
)
from hasched.local.mesos.model.quorum import MasterHost
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.resources.inventory import ReservedAmount
from hasched.local.mesos.model.runtime import ProcessState, Timings

__all__ = [
    "AgentSpec",
    "Answer",
    "Answered",
    "Checkpoint",
    "CheckpointedResources",
    "Datacenter",
    "ExecutorEvent",
    "ExecutorStreamEnded",
    "Fetch",
    "Host",
    "LeaderChanged",
    "MasterChanged",
    "MasterHost",
    "Observer",
    "Output",
    "Probe",
    "ProcessState",
    "ReservedAmount",
    "Resources",
    "ResourcesCheckpointed",
    "SavedTask",
    "SignalProcess",
    "StartExecutor",
    "StartProcess",
    "StreamEnded",
    "StreamEvent",
    "Timings",
]
