# For `promtool test rules`. Each check of ALERTS lists all that fire at that time.
rule_files: [../../monitoring/rules/recording.yml, ../../monitoring/rules/alerts.yml]
evaluation_interval: 1m
group_eval_order: [lorafleet-fleet, lorafleet-replicas, lorafleet-tenants, lorafleet-alerts]

tests:
  - name: two gateways add their requests, and repeat the scheduler's status
    interval: 1m
    input_series:
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="200"}', values: 0+600x40}
      - {series: 'lorafleet_requests_total{fleet="f", instance="b", status="200"}', values: 0+600x40}
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="503"}', values: 0+0x40}
      - {series: 'lorafleet_generated_tokens_total{fleet="f", instance="a"}', values: 0+6000x40}
      - {series: 'lorafleet_generated_tokens_total{fleet="f", instance="b"}', values: 0+6000x40}
      - {series: 'lorafleet_desired_replicas{fleet="f", instance="a"}', values: 2x40}
      - {series: 'lorafleet_desired_replicas{fleet="f", instance="b"}', values: 2x40}
      - {series: 'lorafleet_ready_replicas{fleet="f", instance="a"}', values: 2x40}
      - {series: 'lorafleet_ready_replicas{fleet="f", instance="b"}', values: 2x40}
      - {series: 'lorafleet_replica_running_requests{fleet="f", instance="a", replica="r"}', values: 7x40}
      - {series: 'lorafleet_replica_running_requests{fleet="f", instance="b", replica="r"}', values: 7x40}
      - {series: 'lorafleet_replica_steps_total{fleet="f", instance="a", replica="r"}', values: 0+1200x40}
      - {series: 'lorafleet_replica_steps_total{fleet="f", instance="b", replica="r"}', values: 0+1200x40}
    promql_expr_test:
      - {eval_time: 10m, expr: 'sum(fleet:lorafleet_requests:rate5m)', exp_samples: [{value: 20}]}
      - {eval_time: 10m, expr: 'sum(fleet:lorafleet_generated_tokens:rate5m)', exp_samples: [{value: 200}]}
      - {eval_time: 10m, expr: 'sum(fleet:lorafleet_desired_replicas:max)', exp_samples: [{value: 2}]}
      - {eval_time: 10m, expr: 'sum(fleet:lorafleet_ready_replicas:max)', exp_samples: [{value: 2}]}
      - {eval_time: 10m, expr: 'sum(fleet_replica:lorafleet_running_requests:max)', exp_samples: [{value: 7}]}
      - {eval_time: 10m, expr: 'sum(fleet_replica:lorafleet_steps:rate5m)', exp_samples: [{value: 20}]}
      - eval_time: 40m
        expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: a fleet that has scaled to zero is well
    interval: 1m
    input_series:
      - {series: 'lorafleet_desired_replicas{fleet="f", instance="a"}', values: 0x40}
      - {series: 'lorafleet_ready_replicas{fleet="f", instance="a"}', values: 0x40}
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="503"}', values: 9x40}
      - {series: 'lorafleet_job_unfinished_lines{fleet="f", instance="a"}', values: 0x40}
      - {series: 'lorafleet_job_lines_total{fleet="f", instance="a"}', values: 5x40}
      - {series: 'lorafleet_quarantines{fleet="f", instance="a"}', values: 0x40}
      - {series: 'lorafleet_failed_loads_total{fleet="f", instance="a"}', values: 3x40}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="5"}', values: 0x40}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="+Inf"}', values: 9x40}
    promql_expr_test:
      - {eval_time: 40m, expr: *firing, exp_samples: []}

  - name: only our own processes are watched
    interval: 1m
    input_series:
      - {series: 'up{fleet="f", instance="a", role="worker"}', values: 1 0x20}
      - {series: 'up{instance="x", role="worker"}', values: 0x20}
      - {series: 'process_open_fds{fleet="f", instance="b", role="gateway"}', values: 900x20}
      - {series: 'process_max_fds{fleet="f", instance="b", role="gateway"}', values: 1000x20}
      - {series: 'process_open_fds{instance="x"}', values: 900x20}
      - {series: 'process_max_fds{instance="x"}', values: 1000x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetTargetDown", fleet="f", instance="a", role="worker"}', value: 1}
          - {labels: '{alertname="LorafleetFilesRunningOut", fleet="f", instance="b", role="gateway"}', value: 1}

  - name: a scheduler's restart is no alert, but its absence is
    interval: 1m
    input_series:
      - {series: 'lorafleet_scheduler_connected{fleet="f", instance="a"}', values: 1 0 1 1 0x5}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetSchedulerUnreachable", fleet="f", instance="a"}', value: 1}

  - name: a scale from zero has five minutes, and a further replica fifteen
    interval: 1m
    input_series:
      - {series: 'lorafleet_desired_replicas{fleet="f", instance="a"}', values: 3x40}
      - {series: 'lorafleet_ready_replicas{fleet="f", instance="a"}', values: 0x9 1x30}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 8m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetNoReplica", fleet="f"}', value: 1}
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetTooFewReplicas", fleet="f"}', value: 1}

  - name: a replica that stops stepping is stalled, and an idle one is not
    interval: 1m
    input_series:
      - {series: 'lorafleet_replica_running_requests{fleet="f", instance="a", replica="stuck"}', values: 4x20}
      - {series: 'lorafleet_replica_steps_total{fleet="f", instance="a", replica="stuck"}', values: 0+10x5 50x15}
      - {series: 'lorafleet_replica_running_requests{fleet="f", instance="a", replica="idle"}', values: 0x20}
      - {series: 'lorafleet_replica_steps_total{fleet="f", instance="a", replica="idle"}', values: 50x20}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetReplicaStalled", fleet="f", replica="stuck"}', value: 1}

  - name: the third lost replica is an alert
    interval: 1m
    input_series:
      - {series: 'lorafleet_lost_replicas_total{fleet="f", instance="a"}', values: 0x30 1x4 2x4 3x10}
    promql_expr_test:
      - {eval_time: 39m, expr: *firing, exp_samples: []}
      - eval_time: 43m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetReplicasLost", fleet="f"}', value: 1}

  - name: clients' errors are not failures
    interval: 1m
    input_series:
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="400"}', values: 0+90x30}
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="503"}', values: 0x10 10+10x19}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetRequestsFailing", fleet="f"}', value: 1}
    alert_rule_test:
      - eval_time: 25m
        alertname: LorafleetRequestsFailing
        exp_alerts:
          - exp_labels: {fleet: f, severity: critical}
            exp_annotations: {summary: 10% of requests fail., remedy: "docs/alerts.md#lorafleetrequestsfailing"}

  - name: slow tokens, and their causes
    interval: 1m
    input_series:
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="5"}', values: 0+90x30}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="10"}', values: 0+100x30}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="+Inf"}', values: 0+100x30}
      - {series: 'lorafleet_time_between_tokens_seconds_bucket{fleet="f", instance="a", le="0.25"}', values: 0+90x30}
      - {series: 'lorafleet_time_between_tokens_seconds_bucket{fleet="f", instance="a", le="0.5"}', values: 0+100x30}
      - {series: 'lorafleet_time_between_tokens_seconds_bucket{fleet="f", instance="a", le="+Inf"}', values: 0+100x30}
      - {series: 'lorafleet_time_to_first_token_seconds_count{fleet="f", instance="a"}', values: 0+100x30}
      - {series: 'lorafleet_load_wait_seconds_total{fleet="f", instance="a"}', values: 0+60x30}
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="200"}', values: 0+100x30}
      - {series: 'lorafleet_preemptions_total{fleet="f", instance="a"}', values: 0+20x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetSlowFirstToken", fleet="f"}', value: 1}
          - {labels: '{alertname="LorafleetSlowTokens", fleet="f"}', value: 1}
          - {labels: '{alertname="LorafleetPreempting", fleet="f"}', value: 1}
          - {labels: '{alertname="LorafleetColdAdapters", fleet="f"}', value: 1}

  - name: a failed load and a quarantine are told at once, and end
    interval: 1m
    input_series:
      - {series: 'lorafleet_failed_loads_total{fleet="f", instance="a"}', values: 0x4 1x30}
      - {series: 'lorafleet_quarantines{fleet="f", instance="a"}', values: 0x4 1x9 0x20}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetLoadsFailing", fleet="f"}', value: 1}
          - {labels: '{alertname="LorafleetAdapterQuarantined", fleet="f"}', value: 1}
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: one tenant's trouble is named while the fleet is well
    interval: 1m
    input_series:
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="200"}', values: 0+1000x30}
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="503"}', values: 0+10x30}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="1"}', values: 0+990x30}
      - {series: 'lorafleet_time_to_first_token_seconds_bucket{fleet="f", instance="a", le="+Inf"}', values: 0+1000x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="slow", le="10"}', values: 0x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="slow", le="50"}', values: 0+10x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="slow", le="+Inf"}', values: 0+10x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="quick", le="10"}', values: 0+990x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="quick", le="50"}', values: 0+990x30}
      - {series: 'lorafleet_tenant_first_token_seconds_bucket{fleet="f", instance="a", tenant="quick", le="+Inf"}', values: 0+990x30}
      - {series: 'lorafleet_tenant_requests_total{fleet="f", instance="a", tenant="eager", outcome="ok"}', values: 0+20x30}
      - {series: 'lorafleet_tenant_requests_total{fleet="f", instance="a", tenant="eager", outcome="throttled"}', values: 0+10x30}
      - {series: 'lorafleet_adapter_requests_total{fleet="f", instance="a", tenant="t", adapter="bad", outcome="failed"}', values: 0+10x30}
      - {series: 'lorafleet_adapter_requests_total{fleet="f", instance="a", tenant="t", adapter="good", outcome="failed"}', values: 0x30}
      - {series: 'lorafleet_adapter_requests_total{fleet="f", instance="a", tenant="t", adapter="good", outcome="ok"}', values: 0+10x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetTenantSlow", fleet="f", tenant="slow"}', value: 1}
          - {labels: '{alertname="LorafleetTenantThrottled", fleet="f", tenant="eager"}', value: 1}
          - {labels: '{alertname="LorafleetAdapterFailing", fleet="f", tenant="t", adapter="bad"}', value: 1}

  - name: when all requests fail, no adapter is blamed
    interval: 1m
    input_series:
      - {series: 'lorafleet_requests_total{fleet="f", instance="a", status="503"}', values: 0+10x30}
      - {series: 'lorafleet_adapter_requests_total{fleet="f", instance="a", tenant="t", adapter="a", outcome="failed"}', values: 0+10x30}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetRequestsFailing", fleet="f"}', value: 1}

  - name: a retried line is no progress
    interval: 1m
    input_series:
      - {series: 'lorafleet_job_unfinished_lines{fleet="f", instance="a"}', values: 500x80}
      - {series: 'lorafleet_job_lines_total{fleet="f", instance="a", outcome="retried"}', values: 0+9x80}
      - {series: 'lorafleet_job_lines_total{fleet="f", instance="a", outcome="completed"}', values: 0+1x40 40x40}
    promql_expr_test:
      - {eval_time: 60m, expr: *firing, exp_samples: []}
      - eval_time: 75m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="LorafleetJobsStalled", fleet="f"}', value: 1}
