# Each gateway counts its own requests, so those are summed. All of them repeat the scheduler's status, so of that
# the largest is taken. A ratio is absent while its divisor is 0.
groups:
  - name: lorafleet-fleet
    rules:
      - record: fleet:lorafleet_requests:rate5m
        expr: sum by (fleet) (rate(lorafleet_requests_total[5m]))
      - record: fleet:lorafleet_failures:ratio_rate5m
        expr: >-
          sum by (fleet) (rate(lorafleet_requests_total{status=~"5.."}[5m]))
          / (fleet:lorafleet_requests:rate5m > 0)
      - record: fleet:lorafleet_generated_tokens:rate5m
        expr: sum by (fleet) (rate(lorafleet_generated_tokens_total[5m]))
      - record: fleet:lorafleet_first_token_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (fleet, le) (rate(lorafleet_time_to_first_token_seconds_bucket[5m])))
      - record: fleet:lorafleet_next_token_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (fleet, le) (rate(lorafleet_time_between_tokens_seconds_bucket[5m])))
      - record: fleet:lorafleet_load_wait_seconds:mean5m
        expr: >-
          sum by (fleet) (rate(lorafleet_load_wait_seconds_total[5m]))
          / (sum by (fleet) (rate(lorafleet_time_to_first_token_seconds_count[5m])) > 0)
      - record: fleet:lorafleet_preemptions_per_request:ratio_rate5m
        expr: sum by (fleet) (rate(lorafleet_preemptions_total[5m])) / (fleet:lorafleet_requests:rate5m > 0)
      - record: fleet:lorafleet_desired_replicas:max
        expr: max by (fleet) (lorafleet_desired_replicas)
      - record: fleet:lorafleet_ready_replicas:max
        expr: max by (fleet) (lorafleet_ready_replicas)

  - name: lorafleet-replicas
    rules:
      - record: fleet_replica:lorafleet_running_requests:max
        expr: max by (fleet, replica) (lorafleet_replica_running_requests)
      - record: fleet_replica:lorafleet_steps:rate5m
        expr: max by (fleet, replica) (rate(lorafleet_replica_steps_total[5m]))

  - name: lorafleet-tenants
    rules:
      - record: fleet_tenant:lorafleet_requests:rate5m
        expr: sum by (fleet, tenant) (rate(lorafleet_tenant_requests_total[5m]))
      - record: fleet_tenant:lorafleet_throttled:ratio_rate5m
        expr: >-
          sum by (fleet, tenant) (rate(lorafleet_tenant_requests_total{outcome="throttled"}[5m]))
          / (fleet_tenant:lorafleet_requests:rate5m > 0)
      - record: fleet_tenant:lorafleet_first_token_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (fleet, tenant, le) (rate(lorafleet_tenant_first_token_seconds_bucket[5m])))
      - record: fleet_tenant_adapter:lorafleet_failures:ratio_rate5m
        expr: >-
          sum by (fleet, tenant, adapter) (rate(lorafleet_adapter_requests_total{outcome="failed"}[5m]))
          / (sum by (fleet, tenant, adapter) (rate(lorafleet_adapter_requests_total[5m])) > 0)
