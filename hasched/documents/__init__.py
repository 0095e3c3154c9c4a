"""What the HTTP API answers. The server builds these, and the client reads them.

A reader ignores fields it does not know, so that releases can add some.
"""

from hasched.documents.backups import BackupSummary
from hasched.documents.checks import Check, CheckPage
from hasched.documents.cluster import ClusterStatus, Handover, Mode, Problem, ReplicaStatus, Totals
from hasched.documents.discovery import TargetGroup
from hasched.documents.events import AuditPage, EpochPage, EpochStatus, Event, EventPage
from hasched.documents.hosts import (
    AgentPage,
    AgentStatus,
    DrainPage,
    DrainStatus,
    VolumePage,
    VolumeStatus,
)
from hasched.documents.jobs import (
    AppliedJob,
    BackfillStatus,
    Counts,
    Follower,
    JobPage,
    JobState,
    JobStatus,
    Rollout,
    RunPage,
    RunState,
    RunStatus,
    VersionPage,
    VersionStatus,
)
from hasched.documents.namespaces import (
    AppliedNamespace,
    NamespacePage,
    NamespacePlan,
    NamespaceStatus,
)
from hasched.documents.plan import Difference, Plan, Victim
from hasched.documents.secrets import ChangedSecret, RekeyResult, SecretPage, SecretStatus
from hasched.documents.tasks import (
    Direction,
    MemberRun,
    MemberStatus,
    Message,
    MessagePage,
    Output,
    Stray,
    StrayPage,
    StrayResult,
    TaskPage,
    TaskState,
    TaskStatus,
)
from hasched.documents.webhooks import ChangedWebhook, WebhookPage, WebhookStatus, WebhookTest
from hasched.documents.why import Explanation, Failure, QuotaShortfall, Refusal, Wait, WaitReason

__all__ = [
    "AgentPage",
    "AgentStatus",
    "AppliedJob",
    "AppliedNamespace",
    "AuditPage",
    "BackfillStatus",
    "BackupSummary",
    "ChangedSecret",
    "ChangedWebhook",
    "Check",
    "CheckPage",
    "ClusterStatus",
    "Counts",
    "Difference",
    "Direction",
    "DrainPage",
    "DrainStatus",
    "EpochPage",
    "EpochStatus",
    "Event",
    "EventPage",
    "Explanation",
    "Failure",
    "Follower",
    "Handover",
    "JobPage",
    "JobState",
    "JobStatus",
    "MemberRun",
    "MemberStatus",
    "Message",
    "MessagePage",
    "Mode",
    "NamespacePage",
    "NamespacePlan",
    "NamespaceStatus",
    "Output",
    "Plan",
    "Problem",
    "QuotaShortfall",
    "Refusal",
    "RekeyResult",
    "ReplicaStatus",
    "Rollout",
    "RunPage",
    "RunState",
    "RunStatus",
    "SecretPage",
    "SecretStatus",
    "Stray",
    "StrayPage",
    "StrayResult",
    "TargetGroup",
    "TaskPage",
    "TaskState",
    "TaskStatus",
    "Totals",
    "VersionPage",
    "VersionStatus",
    "Victim",
    "VolumePage",
    "VolumeStatus",
    "Wait",
    "WaitReason",
    "WebhookPage",
    "WebhookStatus",
    "WebhookTest",
]
