"""The size and the length of each measurement."""

from dataclasses import dataclass

TASKS_PER_JOB = 100
TASKS_PER_AGENT = 10
# Some room is left, so a new subscription is met with offers, as in a cluster in use.
ROOM_PER_AGENT = 12
ZOOKEEPER_DELAY_S = 0.005
GRACE_S = 2


@dataclass(frozen=True, kw_only=True)
class Scale:
    # Live tasks.
    small: int
    medium: int
    large: int
    # Repetitions.
    crashes: int
    secured_crashes: int
    textbook_crashes: int
    handovers: int
    freezes: int
    submissions: int
    rounds: int  # of short tasks, for each scheduler in turn
    # Short tasks. Each scheduler gets enough to keep it busy for some seconds.
    short_tasks: int
    textbook_tasks: int
    delayed_textbook_tasks: int
    endurance_tasks: int
    endurance_run: int
    # For the crash of a busy leader. The agents must keep some room to offer to the next one.
    busy_tasks_per_second: int
    # The cluster that namespaces share.
    namespaces: int
    shared_agents: int
    agents_with_roles: int  # fewer, since the stand-in is slow to choose among many roles
    reclaims: int
    # Seconds.
    churn_s: float  # the longest of the tasks by which namespaces take turns
    idle_s: float
    full_load_s: float


FULL = Scale(
    small=1_000,
    medium=10_000,
    large=100_000,
    crashes=20,
    secured_crashes=15,
    textbook_crashes=3,
    handovers=10,
    freezes=3,
    submissions=20,
    rounds=3,
    short_tasks=20_000,
    textbook_tasks=3_000,
    delayed_textbook_tasks=600,
    endurance_tasks=1_000_000,
    endurance_run=10_000,
    busy_tasks_per_second=1_000,
    namespaces=50,
    shared_agents=1_000,
    agents_with_roles=200,
    reclaims=3,
    churn_s=24,
    idle_s=20,
    full_load_s=600,
)
QUICK = Scale(
    small=200,
    medium=500,
    large=5_000,
    crashes=2,
    secured_crashes=2,
    textbook_crashes=1,
    handovers=2,
    freezes=1,
    submissions=4,
    rounds=1,
    short_tasks=3_000,
    textbook_tasks=600,
    delayed_textbook_tasks=100,
    endurance_tasks=10_000,
    endurance_run=1_000,
    busy_tasks_per_second=100,
    namespaces=10,
    shared_agents=50,
    agents_with_roles=50,
    reclaims=1,
    churn_s=3,
    idle_s=3,
    full_load_s=10,
)
