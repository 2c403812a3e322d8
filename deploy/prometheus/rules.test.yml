# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one ready api is enough
    interval: 1m
    input_series:
      - {series: 'fairshare_ready{component="api", instance="a"}', values: '0x30'}
      - {series: 'fairshare_ready{component="api", instance="b"}', values: '1x10 stale'}
    alert_rule_test:
      - {eval_time: 10m, alertname: FairshareNoApi}
      - eval_time: 20m
        alertname: FairshareNoApi
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No API replica is ready, so no job can be submitted.
              runbook: docs/runbook.md#fairsharenoapi

  - name: one ready dispatcher is enough
    interval: 1m
    input_series:
      - {series: 'fairshare_ready{component="dispatcher", instance="a"}', values: '0x30'}
      - {series: 'fairshare_ready{component="dispatcher", instance="b"}', values: '1x10 stale'}
    alert_rule_test:
      - {eval_time: 10m, alertname: FairshareNoDispatcher}
      - eval_time: 20m
        alertname: FairshareNoDispatcher
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No dispatcher can commit, so no job starts and running ones lose their leases.
              runbook: docs/runbook.md#fairsharenodispatcher

  - name: one ready reaper is enough
    interval: 1m
    input_series:
      - {series: 'fairshare_ready{component="reaper", instance="a"}', values: '0x30'}
      - {series: 'fairshare_ready{component="reaper", instance="b"}', values: '1x10 stale'}
    alert_rule_test:
      - {eval_time: 10m, alertname: FairshareNoReaper}
      - eval_time: 20m
        alertname: FairshareNoReaper
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No reaper is working, so the jobs of a dead agent are not run again.
              runbook: docs/runbook.md#fairsharenoreaper

  - name: a replica that stays unready
    interval: 1m
    input_series:
      - {series: 'fairshare_ready{component="agent", instance="a"}', values: '0x5 1x10 0x20'}
    alert_rule_test:
      - {eval_time: 5m, alertname: FairshareReplicaNotReady}
      - eval_time: 30m
        alertname: FairshareReplicaNotReady
        exp_alerts:
          - exp_labels: {severity: warning, component: agent, instance: a}
            exp_annotations:
              summary: The agent at a is not ready.
              runbook: docs/runbook.md#fairsharereplicanotready

  - name: gauges go missing, and then the reaper too
    interval: 1m
    input_series:
      - {series: 'fairshare_ready{component="reaper"}', values: '1x40 0x10'}
      - {series: 'fairshare_survey_seconds', values: '1x15 stale'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareGaugesMissing}
      - eval_time: 30m
        alertname: FairshareGaugesMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No reaper reports the queue, so autoscaling and the alerts about it are blind.
              runbook: docs/runbook.md#fairsharegaugesmissing
      - {eval_time: 45m, alertname: FairshareGaugesMissing}

  - name: refusals are no errors
    interval: 1m
    input_series:
      - {series: 'fairshare_http_requests_total{status="429"}', values: '0+90x40'}
      - {series: 'fairshare_http_requests_total{status="503"}', values: '0x15 10+10x25'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareApiErrors}
      - eval_time: 30m
        alertname: FairshareApiErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The API fails 10% of requests.
              runbook: docs/runbook.md#fairshareapierrors

  - name: a failover is no lasting failure
    interval: 1m
    input_series:
      - {series: 'fairshare_rounds_failed_total', values: '0 0 20x20 30+10x20'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareRoundsFailing}
      - eval_time: 40m
        alertname: FairshareRoundsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Scheduling rounds keep failing.
              runbook: docs/runbook.md#fairshareroundsfailing

  - name: waits for the lock grow
    interval: 1m
    input_series:
      - {series: 'fairshare_lock_wait_seconds_bucket{le="1.0"}', values: '0+100x20 2000x20'}
      - {series: 'fairshare_lock_wait_seconds_bucket{le="2.5"}', values: '0+100x41'}
      - {series: 'fairshare_lock_wait_seconds_bucket{le="+Inf"}', values: '0+100x41'}
    alert_rule_test:
      - {eval_time: 20m, alertname: FairshareLockSlow}
      - eval_time: 40m
        alertname: FairshareLockSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Rounds wait over a second for the scheduler lock.
              runbook: docs/runbook.md#fairsharelockslow

  - name: two reapers do not double the lag
    interval: 1m
    input_series:
      - {series: 'fairshare_outbox_lag_seconds{instance="a"}', values: '100x10 300x10'}
      - {series: 'fairshare_outbox_lag_seconds{instance="b"}', values: '100x10 300x10'}
    alert_rule_test:
      - {eval_time: 10m, alertname: FairshareOutboxBehind}
      - eval_time: 20m
        alertname: FairshareOutboxBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Webhooks are 5m 0s behind.
              runbook: docs/runbook.md#fairshareoutboxbehind

  - name: a certificate comes within a week of its end
    interval: 1m
    input_series:
      - {series: 'fairshare_certificate_expiry_timestamp_seconds{instance="a"}', values: '606000x40'}
    alert_rule_test:
      - {eval_time: 19m, alertname: FairshareCertificateExpiring}
      - eval_time: 35m
        alertname: FairshareCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of a expires within a week.
              runbook: docs/runbook.md#fairsharecertificateexpiring

  - name: a size needs slots only when it has jobs
    interval: 1m
    input_series:
      - {series: 'fairshare_runnable_jobs{size="lg"}', values: '0x15 3x45'}
      - {series: 'fairshare_fitting_slots{size="lg"}', values: '0x30 1x30'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareNoSlots}
      - eval_time: 30m
        alertname: FairshareNoSlots
        exp_alerts:
          - exp_labels: {severity: critical, size: lg}
            exp_annotations:
              summary: Jobs of size lg wait, and no agent has a slot that fits them.
              runbook: docs/runbook.md#fairsharenoslots
      - {eval_time: 50m, alertname: FairshareNoSlots}

  - name: slots may idle if they are reserved, or between jobs
    interval: 1m
    input_series:
      - {series: 'fairshare_runnable_jobs{size="sm"}', values: '3x60'}
      - {series: 'fairshare_oldest_ready_seconds{size="sm", tier="gold"}', values: '600x60'}
      - {series: 'fairshare_reserved_slots{size="sm"}', values: '2x60'}
      - {series: 'fairshare_slots{size="sm", state="idle", instance="a"}', values: '2x15 3x45'}
      - {series: 'fairshare_slots{size="sm", state="idle", instance="b"}', values: '2x15 3x45'}
      - {series: 'fairshare_wait_seconds_count{size="sm", tier="gold"}', values: '0x30 1+1x30'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareSlotsIdleWhileJobsWait}
      - eval_time: 30m
        alertname: FairshareSlotsIdleWhileJobsWait
        exp_alerts:
          - exp_labels: {severity: critical, size: sm}
            exp_annotations:
              summary: Slots of size sm are idle, yet the jobs that wait for them do not start.
              runbook: docs/runbook.md#fairshareslotsidlewhilejobswait
      - {eval_time: 50m, alertname: FairshareSlotsIdleWhileJobsWait}

  - name: two reapers do not double a wait
    interval: 1m
    input_series:
      - {series: 'fairshare_oldest_ready_seconds{size="sm", tier="gold", instance="a"}', values: '2000+60x60'}
      - {series: 'fairshare_oldest_ready_seconds{size="sm", tier="gold", instance="b"}', values: '2000+60x60'}
    alert_rule_test:
      - {eval_time: 25m, alertname: FairshareLongWaits}
      - eval_time: 50m
        alertname: FairshareLongWaits
        exp_alerts:
          - exp_labels: {severity: warning, size: sm, tier: gold}
            exp_annotations:
              summary: A gold job has waited over an hour for a slot of size sm.
              runbook: docs/runbook.md#fairsharelongwaits

  - name: a tier that is due under two slots may hold none
    interval: 1m
    input_series:
      - {series: 'fairshare_tier_slots{tier="gold"}', values: '7x50 2x60'}
      - {series: 'fairshare_tier_slots_due{tier="gold"}', values: '8x110'}
      - {series: 'fairshare_tier_slots{tier="free"}', values: '0x110'}
      - {series: 'fairshare_tier_slots_due{tier="free"}', values: '0.5x110'}
    alert_rule_test:
      - {eval_time: 50m, alertname: FairshareTierUnderShare}
      - eval_time: 110m
        alertname: FairshareTierUnderShare
        exp_alerts:
          - exp_labels: {severity: warning, tier: gold}
            exp_annotations:
              summary: The gold tier holds under half of the slots that it is due.
              runbook: docs/runbook.md#fairsharetierundershare

  - name: lost leases add up over replicas
    interval: 1m
    input_series:
      - {series: 'fairshare_leases_lost_total{instance="a"}', values: '0x15 4x20'}
      - {series: 'fairshare_leases_lost_total{instance="b"}', values: '0x20 4x15'}
    alert_rule_test:
      - {eval_time: 19m, alertname: FairshareLeasesLost}
      - eval_time: 25m
        alertname: FairshareLeasesLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Running jobs are losing their leases.
              runbook: docs/runbook.md#fairshareleaseslost

  - name: one burst of stale reports is expected
    interval: 1m
    input_series:
      - {series: 'fairshare_stale_reports_total', values: '0 0 100x20 130+30x25'}
    alert_rule_test:
      - {eval_time: 20m, alertname: FairshareStaleReports}
      - eval_time: 45m
        alertname: FairshareStaleReports
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Agents keep reporting on attempts that have ended.
              runbook: docs/runbook.md#fairsharestalereports

  - name: a restart of Docker is no outage
    interval: 1m
    input_series:
      - {series: 'fairshare_agent_handed_back_total{instance="a"}', values: '0 0 4x20 24+20x20'}
    alert_rule_test:
      - {eval_time: 15m, alertname: FairshareAgentHandsBackJobs}
      - eval_time: 40m
        alertname: FairshareAgentHandsBackJobs
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The agent at a keeps handing jobs back.
              runbook: docs/runbook.md#fairshareagenthandsbackjobs

  - name: a type that stays broken, and one that failed once
    interval: 1m
    input_series:
      - {series: 'fairshare_type_fault_seconds{type="pdf", cause="no such image"}', values: '0+60x10'}
      - {series: 'fairshare_type_fault_seconds{type="csv", cause="a blip"}', values: '0x10'}
    alert_rule_test:
      - {eval_time: 1m, alertname: FairshareJobsCannotStart}
      - eval_time: 5m
        alertname: FairshareJobsCannotStart
        exp_alerts:
          - exp_labels: {severity: warning, type: pdf}
            exp_annotations:
              summary: 'Jobs of type pdf cannot start: no such image'
              runbook: docs/runbook.md#fairsharejobscannotstart
