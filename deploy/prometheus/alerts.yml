# Each scrape job whose name starts with `hasched` is one cluster.
#
# `critical` means that nothing is being scheduled. Tasks that run are unaffected, except by
# HaschedFrameworkRemoved.
#
# To make the links absolute: sed -i 's|runbook_url: |&https://YOUR-COPY-OF-THE-SOURCE/|' alerts.yml

groups:
  - name: hasched-availability
    rules:
      # Starts from `up`, so that it also fires when no replica answers at all.
      - alert: HaschedNoLeader
        expr: group by (job) (up{job=~"hasched.*"}) unless on (job) hasched_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} says that it leads.
          runbook_url: docs/runbooks/no-leader.md

      - alert: HaschedZooKeeperUnreachable
        expr: max by (job) (hasched_zookeeper_reachable + hasched_store_unusable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} gets an answer from ZooKeeper.
          runbook_url: docs/runbooks/zookeeper-quorum-lost.md

      - alert: HaschedStoreUnusable
        expr: max by (job) (hasched_store_unusable) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The store of {{ $labels.job }} is missing, damaged, denied or rolled back.
            Restart no replica: its memory may be the last copy.
          runbook_url: docs/runbooks/zookeeper-data-lost.md

      # With no leader, or no framework, there is no subscription either, and another alert.
      - alert: HaschedMesosUnreachable
        expr: >-
          max by (job) (hasched_mesos_subscribed + hasched_halted) == 0
          and on (job) hasched_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The leader of {{ $labels.job }} is not subscribed to Mesos.
          runbook_url: docs/runbooks/mesos-unreachable.md

      - alert: HaschedFrameworkRemoved
        expr: max by (job) (hasched_halted unless hasched_marathon_returned == 1) == 1
        labels: {severity: critical}
        annotations:
          summary: Mesos has removed the framework of {{ $labels.job }}, and killed its tasks.
          runbook_url: docs/runbooks/framework-removed.md

      - alert: HaschedMarathonReturned
        expr: max by (job) (hasched_marathon_returned) == 1
        labels: {severity: critical}
        annotations:
          summary: A Marathon has taken the framework back from {{ $labels.job }}.
          runbook_url: docs/runbooks/marathon-returned.md

  - name: hasched-replicas
    rules:
      # A replica that alone is cut off from the store answers scrapes, but cannot take over.
      - alert: HaschedReplicaDown
        expr: >-
          up{job=~"hasched.*"} == 0
          or (hasched_zookeeper_reachable == 0 and on (job) hasched_zookeeper_reachable == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or alone cannot use the store."
          runbook_url: docs/runbooks/replace-replica.md

      - alert: HaschedReplicaLagging
        expr: hasched_lag_entries > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} log entries behind the leader."
          runbook_url: docs/runbooks/replace-replica.md

      # A rolling restart changes the leader up to three times. Epochs are counted, since a crash
      # resets a replica's count of takeovers. One that has just started says 0.
      - alert: HaschedLeaderFlapping
        expr: >-
          max by (job) (hasched_epoch)
          - min_over_time((max by (job) (hasched_epoch) > 0)[15m:30s]) > 5
        labels: {severity: warning}
        annotations:
          summary: The leader of {{ $labels.job }} has changed {{ $value }} times in 15 minutes.
          runbook_url: docs/runbooks/flapping-leader.md

      - alert: HaschedMixedVersions
        expr: count by (job) (group by (job, version) (hasched_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The replicas of {{ $labels.job }} run {{ $value }} versions.
          runbook_url: docs/runbooks/upgrade.md

      - alert: HaschedCertificateExpiring
        expr: (hasched_tls_certificate_expiry_seconds > 0) - time() < 14 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} has less than 14 days left.
          runbook_url: docs/runbooks/rotate-credentials.md

      - alert: HaschedCredentialsUnusable
        expr: max by (job, instance) (hasched_credentials_unusable) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot use its new tokens or certificate, and goes on with the
            old. It would not start again.
          runbook_url: docs/runbooks/rotate-credentials.md

      - alert: HaschedSecretsKeyMissing
        expr: max by (job, instance) (hasched_secrets_without_key) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} lacks the key of some stored secrets. While it leads, their jobs
            start no task.
          runbook_url: docs/runbooks/rotate-credentials.md

  # Only the leader reports most of these. `max` and `last_over_time` carry an alert over a change
  # of leader, which would otherwise start its clock again.
  - name: hasched-work
    rules:
      - alert: HaschedStrays
        expr: max by (job) (last_over_time(hasched_strays[1m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Mesos runs {{ $value }} tasks that {{ $labels.job }} has no record of.
          runbook_url: docs/runbooks/strays.md

      - alert: HaschedRunsHeld
        expr: max by (job) (last_over_time(hasched_runs_held[1m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Since a restore or an adoption, {{ $value }} runs of {{ $labels.job }} are held.
          runbook_url: docs/runbooks/held-runs.md

      - alert: HaschedTasksUnreachable
        expr: max by (job) (last_over_time(hasched_tasks{state="unreachable"}[1m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Mesos cannot say what became of {{ $value }} tasks of {{ $labels.job }}.
          runbook_url: docs/runbooks/unreachable-agent.md

      - alert: HaschedRolloutStuck
        expr: >-
          max by (job, namespace, job_name) (last_over_time(hasched_job_rollout_overdue[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.job_name }} has passed its deadline.
          runbook_url: docs/runbooks/stuck-rollout.md

      - alert: HaschedScheduledRunFailed
        expr: >-
          max by (job, namespace, job_name) (last_over_time(hasched_job_last_run_failed[1m])) == 1
        labels: {severity: warning}
        annotations:
          summary: The last run of {{ $labels.job_name }} has failed.
          runbook_url: docs/runbooks/failed-run.md

      # A job that runs every few minutes makes up for a skip by itself, before this fires.
      - alert: HaschedRunSkipped
        expr: >-
          max by (job, namespace, job_name) (last_over_time(hasched_job_runs_skipped[1m])) > 0
          unless on (job, job_name) last_over_time(hasched_job_instants_blocked[1m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has skipped {{ $value }} runs since one last started."
          runbook_url: docs/runbooks/skipped-run.md

      - alert: HaschedRunLate
        expr: >-
          max by (job, namespace, job_name) (last_over_time(hasched_job_run_late_seconds[1m]))
          > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: >-
            A run of {{ $labels.job_name }} has waited {{ $value | humanizeDuration }} to start.
          runbook_url: docs/runbooks/late-run.md

      - alert: HaschedScheduleBlocked
        expr: >-
          max by (job, namespace, job_name) (last_over_time(hasched_job_instants_blocked[1m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An unfinished run of {{ $labels.job_name }} has held up {{ $value }} instants.
          runbook_url: docs/runbooks/blocked-schedule.md

      - alert: HaschedGuaranteeUnmet
        expr: max by (job, namespace) (last_over_time(hasched_namespace_guarantee_unmet[1m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Work within the guarantee of namespace {{ $labels.namespace }} gets no room.
          runbook_url: docs/runbooks/guarantee-unmet.md

      - alert: HaschedJobSetAside
        expr: max by (job) (last_over_time(hasched_jobs_set_aside[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An error has stopped decisions about {{ $value }} jobs of {{ $labels.job }}.
          runbook_url: docs/runbooks/job-set-aside.md

      - alert: HaschedWebhookBehind
        expr: max by (job, webhook) (last_over_time(hasched_webhook_lag_seconds[1m])) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} has not got its latest events."
          runbook_url: docs/runbooks/webhook-behind.md

      - alert: HaschedWebhookLostEvents
        expr: >-
          max by (job, webhook) (last_over_time(hasched_webhook_lost_timestamp_seconds[1m]) > 0)
          > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} fell behind, and may have lost events."
          runbook_url: docs/runbooks/webhook-behind.md

      - alert: HaschedStoreGrowing
        expr: >-
          max by (job) (
            last_over_time(hasched_snapshot_bytes[1m]) + last_over_time(hasched_log_bytes[1m])
          ) > 500e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps {{ $value | humanize }}B in ZooKeeper."
          runbook_url: docs/runbooks/store-growth.md

      - alert: HaschedNearingLimit
        expr: max by (job, limit) (last_over_time(hasched_limit_used_ratio[1m])) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job }} has used {{ $value | humanizePercentage }} of its limit of
            {{ $labels.limit }}.
          runbook_url: docs/runbooks/nearing-limit.md

      - alert: HaschedPaused
        expr: max by (job) (hasched_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has been paused for an hour, and replaces no failed task."
          runbook_url: docs/runbooks/paused.md
