# Every reaper reports the gauges about the whole system, so each is read through `max by (...)`.
# Counters are counted once, by the process that committed the change, so they are summed.
groups:
  - name: fairshare-services
    rules:
      - alert: FairshareNoApi
        expr: absent(fairshare_ready{component="api"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API replica is ready, so no job can be submitted.
          runbook: docs/runbook.md#fairsharenoapi

      - alert: FairshareNoDispatcher
        expr: absent(fairshare_ready{component="dispatcher"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher can commit, so no job starts and running ones lose their leases.
          runbook: docs/runbook.md#fairsharenodispatcher

      - alert: FairshareNoReaper
        expr: absent(fairshare_ready{component="reaper"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No reaper is working, so the jobs of a dead agent are not run again.
          runbook: docs/runbook.md#fairsharenoreaper

      - alert: FairshareReplicaNotReady
        expr: fairshare_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} at {{ $labels.instance }} is not ready.
          runbook: docs/runbook.md#fairsharereplicanotready

      - alert: FairshareGaugesMissing
        expr: absent(max(fairshare_survey_seconds)) and on () max(fairshare_ready{component="reaper"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No reaper reports the queue, so autoscaling and the alerts about it are blind.
          runbook: docs/runbook.md#fairsharegaugesmissing

      - alert: FairshareApiErrors
        expr: |
          sum(rate(fairshare_http_requests_total{status=~"5.."}[5m]))
            / sum(rate(fairshare_http_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API fails {{ $value | humanizePercentage }} of requests.
          runbook: docs/runbook.md#fairshareapierrors

      - alert: FairshareRoundsFailing
        expr: sum(rate(fairshare_rounds_failed_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Scheduling rounds keep failing.
          runbook: docs/runbook.md#fairshareroundsfailing

      - alert: FairshareLockSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(fairshare_lock_wait_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rounds wait over a second for the scheduler lock.
          runbook: docs/runbook.md#fairsharelockslow

      - alert: FairshareOutboxBehind
        expr: max(fairshare_outbox_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Webhooks are {{ $value | humanizeDuration }} behind.
          runbook: docs/runbook.md#fairshareoutboxbehind

      - alert: FairshareCertificateExpiring
        expr: fairshare_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within a week.
          runbook: docs/runbook.md#fairsharecertificateexpiring

  - name: fairshare-jobs
    rules:
      - alert: FairshareNoSlots
        expr: max by (size) (fairshare_runnable_jobs) > 0 and max by (size) (fairshare_fitting_slots) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Jobs of size {{ $labels.size }} wait, and no agent has a slot that fits them.
          runbook: docs/runbook.md#fairsharenoslots

      - alert: FairshareSlotsIdleWhileJobsWait
        expr: |
          max by (size) (fairshare_runnable_jobs) > 0
            and max by (size) (fairshare_oldest_ready_seconds) > 60
            and max by (size) (fairshare_slots{state="idle"}) > max by (size) (fairshare_reserved_slots)
            unless sum by (size) (rate(fairshare_wait_seconds_count[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Slots of size {{ $labels.size }} are idle, yet the jobs that wait for them do not start.
          runbook: docs/runbook.md#fairshareslotsidlewhilejobswait

      - alert: FairshareLongWaits
        expr: max by (tier, size) (fairshare_oldest_ready_seconds) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.tier }} job has waited over an hour for a slot of size {{ $labels.size }}.
          runbook: docs/runbook.md#fairsharelongwaits

      - alert: FairshareTierUnderShare
        expr: |
          max by (tier) (avg_over_time(fairshare_tier_slots[15m]))
              < 0.5 * max by (tier) (avg_over_time(fairshare_tier_slots_due[15m]))
            and max by (tier) (fairshare_tier_slots_due) >= 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.tier }} tier holds under half of the slots that it is due.
          runbook: docs/runbook.md#fairsharetierundershare

      - alert: FairshareLeasesLost
        expr: sum(increase(fairshare_leases_lost_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Running jobs are losing their leases.
          runbook: docs/runbook.md#fairshareleaseslost

      - alert: FairshareStaleReports
        expr: sum(rate(fairshare_stale_reports_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Agents keep reporting on attempts that have ended.
          runbook: docs/runbook.md#fairsharestalereports

      - alert: FairshareJobsCannotStart
        expr: max by (type) (fairshare_type_fault_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: >-
            Jobs of type {{ $labels.type }} cannot start:
            {{ with printf "fairshare_type_fault_seconds{type=%q}" $labels.type | query }}{{ . | first | label "cause" }}{{ end }}
          runbook: docs/runbook.md#fairsharejobscannotstart

      - alert: FairshareAgentHandsBackJobs
        expr: rate(fairshare_agent_handed_back_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} keeps handing jobs back.
          runbook: docs/runbook.md#fairshareagenthandsbackjobs
