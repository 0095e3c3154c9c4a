# promtool test rules alerts_test.yml
#
# A series has a value each minute: `0x9 1x20` is 0 until minute 9, and 1 from minute 10.
# A case with no `exp_alerts` expects silence.

rule_files: [alerts.yml]

tests:
  - name: a failover is quiet, but not a lasting vacancy, whoever leads in another cluster
    interval: 1m
    input_series:
      - {series: 'up{job="hasched", instance="a"}', values: 1x20}
      - {series: 'up{job="hasched", instance="b"}', values: 1x20}
      - {series: 'hasched_leader{job="hasched", instance="a"}', values: 1x4 0x15}
      - {series: 'hasched_leader{job="hasched", instance="b"}', values: 0x5 1x3 0x10}
      - {series: 'up{job="hasched-2", instance="c"}', values: 1x20}
      - {series: 'hasched_leader{job="hasched-2", instance="c"}', values: 1x20}
      - {series: 'up{job="services", instance="d"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: HaschedNoLeader}
      - {eval_time: 7m, alertname: HaschedNoLeader}
      - eval_time: 12m
        alertname: HaschedNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: No replica of hasched says that it leads.
              runbook_url: docs/runbooks/no-leader.md
      - {eval_time: 12m, alertname: HaschedReplicaDown}

  - name: the only replica is down
    interval: 1m
    input_series:
      - {series: 'up{job="hasched", instance="a"}', values: 1x4 0x15}
      - {series: 'hasched_leader{job="hasched", instance="a"}', values: 1x4 stale}
    alert_rule_test:
      - eval_time: 7m
        alertname: HaschedNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: No replica of hasched says that it leads.
              runbook_url: docs/runbooks/no-leader.md
      - {eval_time: 9m, alertname: HaschedReplicaDown}
      - eval_time: 11m
        alertname: HaschedReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: a does not answer, or alone cannot use the store.
              runbook_url: docs/runbooks/replace-replica.md

  - name: one replica loses ZooKeeper, and then all do
    interval: 1m
    input_series:
      - {series: 'hasched_zookeeper_reachable{job="hasched", instance="a"}', values: 0x30}
      - {series: 'hasched_zookeeper_reachable{job="hasched", instance="b"}', values: 1x9 0x20}
      - {series: 'hasched_store_unusable{job="hasched", instance="a"}', values: 0x30}
      - {series: 'hasched_store_unusable{job="hasched", instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 8m, alertname: HaschedZooKeeperUnreachable}
      - eval_time: 8m
        alertname: HaschedReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: a does not answer, or alone cannot use the store.
              runbook_url: docs/runbooks/replace-replica.md
      - eval_time: 12m
        alertname: HaschedZooKeeperUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: No replica of hasched gets an answer from ZooKeeper.
              runbook_url: docs/runbooks/zookeeper-quorum-lost.md
      - {eval_time: 20m, alertname: HaschedReplicaDown}
      - {eval_time: 20m, alertname: HaschedStoreUnusable}

  - name: ZooKeeper answers, but has lost the store
    interval: 1m
    input_series:
      - {series: 'hasched_zookeeper_reachable{job="hasched", instance="a"}', values: 1x4 0x10}
      - {series: 'hasched_store_unusable{job="hasched", instance="a"}', values: 0x4 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedStoreUnusable}
      - {eval_time: 8m, alertname: HaschedZooKeeperUnreachable}
      - eval_time: 8m
        alertname: HaschedStoreUnusable
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: >-
                The store of hasched is missing, damaged, denied or rolled back.
                Restart no replica: its memory may be the last copy.
              runbook_url: docs/runbooks/zookeeper-data-lost.md

  - name: Mesos is lost, then the leader, then the framework
    interval: 1m
    input_series:
      - {series: 'hasched_mesos_subscribed{job="hasched", instance="a"}', values: 1x4 0x30}
      - {series: 'hasched_leader{job="hasched", instance="a"}', values: 1x9 0x9 1x15}
      - {series: 'hasched_halted{job="hasched", instance="a"}', values: 0x19 1x15}
    alert_rule_test:
      - {eval_time: 6m, alertname: HaschedMesosUnreachable}
      - eval_time: 8m
        alertname: HaschedMesosUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: The leader of hasched is not subscribed to Mesos.
              runbook_url: docs/runbooks/mesos-unreachable.md
      - {eval_time: 15m, alertname: HaschedMesosUnreachable}
      - {eval_time: 19m, alertname: HaschedFrameworkRemoved}
      - eval_time: 20m
        alertname: HaschedFrameworkRemoved
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: Mesos has removed the framework of hasched, and killed its tasks.
              runbook_url: docs/runbooks/framework-removed.md
      - {eval_time: 30m, alertname: HaschedMesosUnreachable}

  - name: a Marathon comes back
    interval: 1m
    input_series:
      - {series: 'hasched_halted{job="hasched", instance="a"}', values: 0x4 1x5}
      - {series: 'hasched_marathon_returned{job="hasched", instance="a"}', values: 0x4 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedMarathonReturned}
      - {eval_time: 5m, alertname: HaschedFrameworkRemoved}
      - eval_time: 5m
        alertname: HaschedMarathonReturned
        exp_alerts:
          - exp_labels: {severity: critical, job: hasched}
            exp_annotations:
              summary: A Marathon has taken the framework back from hasched.
              runbook_url: docs/runbooks/marathon-returned.md

  - name: a replica catches up, and later falls behind
    interval: 1m
    input_series:
      - {series: 'hasched_lag_entries{job="hasched", instance="a"}', values: 5000x2 3x6 700x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: HaschedReplicaLagging}
      - {eval_time: 9m, alertname: HaschedReplicaLagging}
      - eval_time: 16m
        alertname: HaschedReplicaLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: a is 700 log entries behind the leader.
              runbook_url: docs/runbooks/replace-replica.md

  - name: a cold start and a rolling restart are quiet, but not a change each minute
    interval: 1m
    input_series:
      - {series: 'hasched_epoch{job="hasched", instance="a"}', values: 0 40x3 41 42 43x22 44+1x5 49x30}
      - {series: 'hasched_epoch{job="hasched", instance="b"}', values: 0 40x3 0 42 43x22 44+1x5 49x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: HaschedLeaderFlapping}
      - eval_time: 36m
        alertname: HaschedLeaderFlapping
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: The leader of hasched has changed 6 times in 15 minutes.
              runbook_url: docs/runbooks/flapping-leader.md
      - {eval_time: 55m, alertname: HaschedLeaderFlapping}

  - name: an upgrade is left half done, and then finished
    interval: 1m
    input_series:
      - {series: 'hasched_build_info{job="hasched", instance="a", version="2"}', values: 1x99}
      - {series: 'hasched_build_info{job="hasched", instance="b", version="1"}', values: 1x69 stale}
      - {series: 'hasched_build_info{job="hasched", instance="b", version="2"}', values: _x70 1x29}
    alert_rule_test:
      - {eval_time: 30m, alertname: HaschedMixedVersions}
      - eval_time: 65m
        alertname: HaschedMixedVersions
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: The replicas of hasched run 2 versions.
              runbook_url: docs/runbooks/upgrade.md
      - {eval_time: 72m, alertname: HaschedMixedVersions}

  - name: a certificate that ends in 14 days and 5 minutes is renewed
    interval: 1m
    input_series:
      - {series: 'hasched_tls_certificate_expiry_seconds{job="hasched", instance="a"}', values: 1209900x9 31536000x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedCertificateExpiring}
      - eval_time: 6m
        alertname: HaschedCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: The certificate of a has less than 14 days left.
              runbook_url: docs/runbooks/rotate-credentials.md
      - {eval_time: 10m, alertname: HaschedCertificateExpiring}

  - name: a key follows its certificate, and later a file stays broken
    interval: 1m
    input_series:
      - {series: 'hasched_credentials_unusable{job="hasched", instance="a"}', values: 1 0x8 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: HaschedCredentialsUnusable}
      - eval_time: 16m
        alertname: HaschedCredentialsUnusable
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: >-
                a cannot use its new tokens or certificate, and goes on with the old.
                It would not start again.
              runbook_url: docs/runbooks/rotate-credentials.md

  - name: a replica lacks the key for secrets
    interval: 1m
    input_series:
      - {series: 'hasched_secrets_without_key{job="hasched", instance="a"}', values: 3 0x8 3x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: HaschedSecretsKeyMissing}
      - eval_time: 16m
        alertname: HaschedSecretsKeyMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, instance: a}
            exp_annotations:
              summary: >-
                a lacks the key of some stored secrets. While it leads, their jobs start no task.
              runbook_url: docs/runbooks/rotate-credentials.md

  - name: the clock runs on over a change of leader
    interval: 1m
    input_series:
      - {series: 'hasched_strays{job="hasched", instance="a"}', values: 2x4 stale}
      - {series: 'hasched_strays{job="hasched", instance="b"}', values: _x5 2x9 0x5}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedStrays}
      - eval_time: 10m
        alertname: HaschedStrays
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: Mesos runs 2 tasks that hasched has no record of.
              runbook_url: docs/runbooks/strays.md
      - {eval_time: 16m, alertname: HaschedStrays}

  - name: held runs are forgotten for an hour, and then let go
    interval: 1m
    input_series:
      - {series: 'hasched_runs_held{job="hasched", instance="a"}', values: 0x4 2x69 0x9}
    alert_rule_test:
      - {eval_time: 60m, alertname: HaschedRunsHeld}
      - eval_time: 66m
        alertname: HaschedRunsHeld
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: Since a restore or an adoption, 2 runs of hasched are held.
              runbook_url: docs/runbooks/held-runs.md
      - {eval_time: 78m, alertname: HaschedRunsHeld}

  - name: an agent restarts, and later stays away
    interval: 1m
    input_series:
      - {series: 'hasched_tasks{job="hasched", instance="a", state="running"}', values: 90x40}
      - {series: 'hasched_tasks{job="hasched", instance="a", state="unreachable"}', values: 4x4 0x14 4x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedTasksUnreachable}
      - {eval_time: 19m, alertname: HaschedTasksUnreachable}
      - eval_time: 36m
        alertname: HaschedTasksUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: Mesos cannot say what became of 4 tasks of hasched.
              runbook_url: docs/runbooks/unreachable-agent.md

  - name: one rollout of two is overdue
    interval: 1m
    input_series:
      - {series: 'hasched_job_rollout_overdue{job="hasched", instance="a", job_name="web"}', values: 0x9 1x10}
      - {series: 'hasched_job_rollout_overdue{job="hasched", instance="a", job_name="api"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedRolloutStuck}
      - eval_time: 16m
        alertname: HaschedRolloutStuck
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: web}
            exp_annotations:
              summary: The rollout of web has passed its deadline.
              runbook_url: docs/runbooks/stuck-rollout.md

  - name: one scheduled job of two fails, and then succeeds
    interval: 1m
    input_series:
      - {series: 'hasched_job_last_run_failed{job="hasched", instance="a", job_name="report"}', values: 0x4 1x4 0x9}
      - {series: 'hasched_job_last_run_failed{job="hasched", instance="a", job_name="sync"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedScheduledRunFailed}
      - eval_time: 6m
        alertname: HaschedScheduledRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: report}
            exp_annotations:
              summary: The last run of report has failed.
              runbook_url: docs/runbooks/failed-run.md
      - {eval_time: 12m, alertname: HaschedScheduledRunFailed}

  - name: a nightly run is skipped, a frequent one catches up, and a blocked one has its own alert
    interval: 30s
    input_series:
      - {series: 'hasched_job_runs_skipped{job="hasched", instance="a", job_name="nightly@shop", namespace="shop"}', values: 0 2x9 stale}
      - {series: 'hasched_job_runs_skipped{job="hasched", instance="b", job_name="nightly@shop", namespace="shop"}', values: _x11 2x18 0x9}
      - {series: 'hasched_job_runs_skipped{job="hasched", instance="b", job_name="frequent"}', values: 1x9 0 1x14 0x14}
      - {series: 'hasched_job_runs_skipped{job="hasched", instance="b", job_name="stuck"}', values: 1x40}
      - {series: 'hasched_job_instants_blocked{job="hasched", instance="b", job_name="stuck"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedRunSkipped}
      - eval_time: 12m
        alertname: HaschedRunSkipped
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: nightly@shop, namespace: shop}
            exp_annotations:
              summary: nightly@shop has skipped 2 runs since one last started.
              runbook_url: docs/runbooks/skipped-run.md
      - {eval_time: 17m, alertname: HaschedRunSkipped}

  - name: one run waits through a failover until it starts, and another waits only briefly
    interval: 1m
    input_series:
      - {series: 'hasched_job_run_late_seconds{job="hasched", instance="a", job_name="report"}', values: 0+60x15 stale}
      - {series: 'hasched_job_run_late_seconds{job="hasched", instance="b", job_name="report"}', values: _x16 960+60x4 0x5}
      - {series: 'hasched_job_run_late_seconds{job="hasched", instance="b", job_name="sync"}', values: 0+60x9 0+60x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: HaschedRunLate}
      - eval_time: 17m
        alertname: HaschedRunLate
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: report}
            exp_annotations:
              summary: A run of report has waited 17m 0s to start.
              runbook_url: docs/runbooks/late-run.md
      - {eval_time: 23m, alertname: HaschedRunLate}

  - name: a run is a little slow, and a later one is stuck
    interval: 1m
    input_series:
      - {series: 'hasched_job_instants_blocked{job="hasched", instance="a", job_name="sync"}', values: 1x4 0x4 1x4 2x4 3x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: HaschedScheduleBlocked}
      - {eval_time: 15m, alertname: HaschedScheduleBlocked}
      - eval_time: 22m
        alertname: HaschedScheduleBlocked
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: sync}
            exp_annotations:
              summary: An unfinished run of sync has held up 3 instants.
              runbook_url: docs/runbooks/blocked-schedule.md

  - name: jobs pile up past what expiry holds them to
    interval: 1m
    input_series:
      - {series: 'hasched_limit_used_ratio{job="hasched", instance="a", limit="jobs"}', values: 0.75x9 0.95x10}
      - {series: 'hasched_limit_used_ratio{job="hasched", instance="a", limit="request_keys"}', values: 0.1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedNearingLimit}
      - eval_time: 16m
        alertname: HaschedNearingLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, limit: jobs}
            exp_annotations:
              summary: hasched has used 95% of its limit of jobs.
              runbook_url: docs/runbooks/nearing-limit.md

  - name: one guarantee is won back in a while, and another stays unmet through a failover
    interval: 1m
    input_series:
      - {series: 'hasched_namespace_guarantee_unmet{job="hasched", instance="a", namespace="lab"}', values: 1x4 stale}
      - {series: 'hasched_namespace_guarantee_unmet{job="hasched", instance="b", namespace="lab"}', values: _x5 1 0x14}
      - {series: 'hasched_namespace_guarantee_unmet{job="hasched", instance="a", namespace="shop"}', values: 1x4 stale}
      - {series: 'hasched_namespace_guarantee_unmet{job="hasched", instance="b", namespace="shop"}', values: _x5 1x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedGuaranteeUnmet}
      - eval_time: 11m
        alertname: HaschedGuaranteeUnmet
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, namespace: shop}
            exp_annotations:
              summary: Work within the guarantee of namespace shop gets no room.
              runbook_url: docs/runbooks/guarantee-unmet.md

  - name: a team's alert has its namespace, to be routed by
    interval: 1m
    input_series:
      - {series: 'hasched_job_last_run_failed{job="hasched", instance="a", job_name="sync@shop", namespace="shop"}', values: 1x4}
    alert_rule_test:
      - eval_time: 2m
        alertname: HaschedScheduledRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, job_name: sync@shop, namespace: shop}
            exp_annotations:
              summary: The last run of sync@shop has failed.
              runbook_url: docs/runbooks/failed-run.md

  - name: jobs are set aside
    interval: 1m
    input_series:
      - {series: 'hasched_jobs_set_aside{job="hasched", instance="a"}', values: 0x9 2x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: HaschedJobSetAside}
      - eval_time: 16m
        alertname: HaschedJobSetAside
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: An error has stopped decisions about 2 jobs of hasched.
              runbook_url: docs/runbooks/job-set-aside.md

  - name: the snapshot and the log count together
    interval: 1m
    input_series:
      - {series: 'hasched_snapshot_bytes{job="hasched", instance="a"}', values: 300000000x40}
      - {series: 'hasched_log_bytes{job="hasched", instance="a"}', values: 100000000x19 250000000x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: HaschedStoreGrowing}
      - eval_time: 36m
        alertname: HaschedStoreGrowing
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: hasched keeps 550MB in ZooKeeper.
              runbook_url: docs/runbooks/store-growth.md

  - name: a receiver is down, and then its webhook loses events
    interval: 1m
    input_series:
      - {series: 'hasched_webhook_lag_seconds{job="hasched", instance="a", webhook="chat"}', values: 0+60x20}
      - {series: 'hasched_webhook_lost_timestamp_seconds{job="hasched", instance="a", webhook="chat"}', values: 0x19 1200x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: HaschedWebhookBehind}
      - {eval_time: 19m, alertname: HaschedWebhookLostEvents}
      - {eval_time: 81m, alertname: HaschedWebhookLostEvents}
      - eval_time: 12m
        alertname: HaschedWebhookBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, webhook: chat}
            exp_annotations:
              summary: The webhook chat has not got its latest events.
              runbook_url: docs/runbooks/webhook-behind.md
      - eval_time: 21m
        alertname: HaschedWebhookLostEvents
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched, webhook: chat}
            exp_annotations:
              summary: The webhook chat fell behind, and may have lost events.
              runbook_url: docs/runbooks/webhook-behind.md

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - {series: 'hasched_paused{job="hasched", instance="a"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: HaschedPaused}
      - eval_time: 61m
        alertname: HaschedPaused
        exp_alerts:
          - exp_labels: {severity: warning, job: hasched}
            exp_annotations:
              summary: hasched has been paused for an hour, and replaces no failed task.
              runbook_url: docs/runbooks/paused.md
