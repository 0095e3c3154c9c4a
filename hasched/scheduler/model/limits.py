"""How much is kept, and how much one step may do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    # What keeps the store bounded.
    jobs: int = 20_000
    finished_job_retention_s: float = 24 * 3600.0  # once there are over three quarters of `jobs`
    namespaces: int = 1_000
    secrets: int = 20_000
    secret_bytes: int = 32 * 1024 * 1024
    secrets_per_namespace: int = 1_000
    secret_bytes_per_namespace: int = 2 * 1024 * 1024
    webhooks: int = 50
    expired_jobs: int = 100_000
    open_runs_per_job: int = 100
    ended_runs_per_job: int = 100  # and as many skipped ones
    versions_per_job: int = 10
    ended_attempts_per_service: int = 200
    ended_attempts_per_batch_job: int = 10_000
    ended_attempts: int = 20_000
    update_uuids_per_attempt: int = 8
    # A request's key is kept for this long, whatever follows it.
    key_retention_s: float = 24 * 3600.0
    auto_key_retention_s: float = 600.0
    # For each of those two kinds of key: how much is kept for longer, and when keys are refused.
    receipts: int = 10_000
    receipt_bytes: int = 16 * 1024 * 1024
    max_receipt_bytes: int = 128 * 1024 * 1024
    vacant_ranks_per_run: int = 1_000  # further ranks get no record until these are placed
    strays: int = 100_000
    outcomes_per_job: int = 1_000
    outcome_bytes_per_job: int = 2 * 1024 * 1024
    backfills_per_job: int = 10
    times_per_backfill: int = 1_000
    denied_volumes: int = 1_000
    drains: int = 20_000
    messages_per_task: int = 1_000
    message_bytes: int = 32 * 1024 * 1024
    undelivered_per_task: int = 100
    undelivered_bytes: int = 16 * 1024 * 1024
    events: int = 50_000
    event_bytes: int = 4 * 1024 * 1024
    milestones: int = 5_000
    milestone_bytes: int = 1024 * 1024
    audit_entries: int = 20_000
    epochs: int = 100

    # What keeps a step short.
    reviews_per_step: int = 1_000
    instants_per_review: int = 20
    offers_per_step: int = 200
    launches_per_step: int = 500
    evictions_per_step: int = 1_000
    expiries_per_step: int = 100
    tasks_per_reconcile: int = 1_000
