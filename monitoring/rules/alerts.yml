# docs/alerts.md has the remedy for each. The limits on latency suit a chat model on GPUs: set your own.
groups:
  - name: lorafleet-alerts
    rules:
      - alert: LorafleetTargetDown
        expr: up{fleet!="", role=~"gateway|scheduler|worker|serve"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} at {{ $labels.instance }} does not answer scrapes."
          remedy: docs/alerts.md#lorafleettargetdown

      - alert: LorafleetSchedulerUnreachable
        expr: lorafleet_scheduler_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway at {{ $labels.instance }} has no scheduler."
          remedy: docs/alerts.md#lorafleetschedulerunreachable

      - alert: LorafleetNoReplica
        expr: fleet:lorafleet_desired_replicas:max > 0 and fleet:lorafleet_ready_replicas:max == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "There is work, but no replica is ready."
          remedy: docs/alerts.md#lorafleetnoreplica

      - alert: LorafleetTooFewReplicas
        expr: fleet:lorafleet_desired_replicas:max - (fleet:lorafleet_ready_replicas:max > 0) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} more replicas are wanted than are ready."
          remedy: docs/alerts.md#lorafleettoofewreplicas

      - alert: LorafleetReplicaStalled
        expr: fleet_replica:lorafleet_running_requests:max > 0 and fleet_replica:lorafleet_steps:rate5m == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Replica {{ $labels.replica }} has requests, but runs no step."
          remedy: docs/alerts.md#lorafleetreplicastalled

      - alert: LorafleetReplicasLost
        expr: sum by (fleet) (increase(lorafleet_lost_replicas_total[30m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Three or more replicas were lost in half an hour."
          remedy: docs/alerts.md#lorafleetreplicaslost

      - alert: LorafleetRequestsFailing
        expr: fleet:lorafleet_failures:ratio_rate5m > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."
          remedy: docs/alerts.md#lorafleetrequestsfailing

      - alert: LorafleetSlowFirstToken
        expr: fleet:lorafleet_first_token_seconds:p95_5m > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in twenty waits over 5 s for its first token."
          remedy: docs/alerts.md#lorafleetslowfirsttoken

      - alert: LorafleetSlowTokens
        expr: fleet:lorafleet_next_token_seconds:p95_5m > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One token in twenty takes over 250 ms."
          remedy: docs/alerts.md#lorafleetslowtokens

      - alert: LorafleetPreempting
        expr: fleet:lorafleet_preemptions_per_request:ratio_rate5m > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "There is more than one preemption in ten requests."
          remedy: docs/alerts.md#lorafleetpreempting

      - alert: LorafleetColdAdapters
        expr: fleet:lorafleet_load_wait_seconds:mean5m > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mean request waits {{ $value | humanizeDuration }} for its adapters to load."
          remedy: docs/alerts.md#lorafleetcoldadapters

      - alert: LorafleetLoadsFailing
        expr: sum by (fleet) (increase(lorafleet_failed_loads_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker could not load an adapter."
          remedy: docs/alerts.md#lorafleetloadsfailing

      - alert: LorafleetAdapterQuarantined
        expr: max by (fleet) (lorafleet_quarantines) > 0
        labels: {severity: warning}
        annotations:
          summary: "An adapter crashed a worker, and is in quarantine."
          remedy: docs/alerts.md#lorafleetadapterquarantined

      - alert: LorafleetAdapterFailing
        expr: >-
          fleet_tenant_adapter:lorafleet_failures:ratio_rate5m > 0.5
          and on (fleet) fleet:lorafleet_failures:ratio_rate5m <= 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most requests of tenant {{ $labels.tenant }} to adapter {{ $labels.adapter }} fail."
          remedy: docs/alerts.md#lorafleetadapterfailing

      - alert: LorafleetTenantSlow
        expr: >-
          fleet_tenant:lorafleet_first_token_seconds:p95_5m > 10
          and on (fleet) fleet:lorafleet_first_token_seconds:p95_5m <= 5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Tenant {{ $labels.tenant }} waits far longer than the rest."
          remedy: docs/alerts.md#lorafleettenantslow

      - alert: LorafleetTenantThrottled
        expr: fleet_tenant:lorafleet_throttled:ratio_rate5m > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of tenant {{ $labels.tenant }} get a 429."
          remedy: docs/alerts.md#lorafleettenantthrottled

      - alert: LorafleetJobsStalled
        expr: >-
          max by (fleet) (lorafleet_job_unfinished_lines) > 0
          and sum by (fleet) (rate(lorafleet_job_lines_total{outcome!="retried"}[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs have {{ $value }} lines left, and none has ended for half an hour."
          remedy: docs/alerts.md#lorafleetjobsstalled

      - alert: LorafleetFilesRunningOut
        expr: process_open_fds{fleet!="", role=~"gateway|scheduler|worker|serve"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} at {{ $labels.instance }} is near its limit on open files."
          remedy: docs/alerts.md#lorafleetfilesrunningout
