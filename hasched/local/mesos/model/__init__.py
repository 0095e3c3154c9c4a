"""A model of how Mesos behaves. It has no I/O, clock, threads or global randomness.

The stand-in's server and the simulator both drive it through `Datacenter`.
"""

from hasched.local.mesos.model.datacenter import Datacenter
from hasched.local.mesos.model.host import AgentSpec, Host
from hasched.local.mesos.model.messages import Holdings
from hasched.local.mesos.model.observer import Observer
from hasched.local.mesos.model.outputs import (
    Answer,
    Answered,
    Checkpoint,
    ExecutorEvent,
    ExecutorStreamEnded,
    Fetch,
    HoldingsChanged,
    LeaderChanged,
    MasterChanged,
    Output,
    Probe,
    SavedTask,
    SignalProcess,
    StartExecutor,
    StartProcess,
    StreamEnded,
    StreamEvent,
)
from hasched.local.mesos.model.quorum import Seat
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.resources.inventory import ReservedAmount
from hasched.local.mesos.model.runtime import Life, Timings

__all__ = [
    "AgentSpec",
    "Answer",
    "Answered",
    "Checkpoint",
    "Datacenter",
    "ExecutorEvent",
    "ExecutorStreamEnded",
    "Fetch",
    "Holdings",
    "HoldingsChanged",
    "Host",
    "LeaderChanged",
    "Life",
    "MasterChanged",
    "Observer",
    "Output",
    "Probe",
    "ReservedAmount",
    "Resources",
    "SavedTask",
    "Seat",
    "SignalProcess",
    "StartExecutor",
    "StartProcess",
    "StreamEnded",
    "StreamEvent",
    "Timings",
]
