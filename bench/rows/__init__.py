"""The rows of the table, in an order that lets neighbours share a cluster."""

from collections.abc import Callable

from bench.figures import Measurements
from bench.harness import Harness
from bench.rows import endurance, failover, idle, namespaces, short_tasks, size

ROWS: dict[str, Callable[[Harness], Measurements]] = {
    "driver-failover": failover.driver_crash,
    "driver-cpu": short_tasks.driver_cpu,
    "failover": failover.crash,
    "idle": idle.idle,
    "handover": failover.handover,
    "frozen": failover.frozen,
    "submit": idle.submit,
    "failover-secured": failover.crash_secured,
    "failover-delayed": failover.crash_delayed,
    "cpu": short_tasks.cpu,
    "throughput": short_tasks.throughput,
    "cpu-delayed": short_tasks.cpu_delayed,
    "reclaim": namespaces.reclaim,
    "shares": namespaces.shares,
    "namespaces-cpu": namespaces.cpu,
    "roles": namespaces.roles,
    "growth": size.growth,
    "failover-large": failover.crash_large,
    "large": size.large,
    "takeovers": endurance.takeovers,
    "million": endurance.million,
}
