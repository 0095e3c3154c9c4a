"""The rows of the table, in an order that lets neighbours share a cluster."""

from collections.abc import Callable

from bench.figures import Findings
from bench.lab import Lab
from bench.rows import endurance, failover, rest, short_tasks, size

ROWS: dict[str, Callable[[Lab], Findings]] = {
    "failover": failover.crash,
    "idle": rest.idle,
    "handover": failover.handover,
    "frozen": failover.frozen,
    "submit": rest.submit,
    "failover-secured": failover.crash_secured,
    "failover-delayed": failover.crash_delayed,
    "cpu": short_tasks.cpu,
    "throughput": short_tasks.throughput,
    "cpu-delayed": short_tasks.cpu_delayed,
    "growth": size.growth,
    "failover-large": failover.crash_large,
    "large": size.large,
    "takeovers": endurance.takeovers,
    "million": endurance.million,
}
