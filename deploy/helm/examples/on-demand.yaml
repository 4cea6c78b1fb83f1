# From no GPU to eight, as the load asks. Needs KEDA and the Prometheus Operator.
model:
  name: Qwen/Qwen3-8B
modelCache:
  claim: {enabled: true}
linkKeys:
  secret: link-keys
autoscaling:
  enabled: true
  minReplicas: 0
  maxReplicas: 8
  prometheusUrl: http://prometheus-operated.monitoring:9090
monitoring:
  serviceMonitor: {enabled: true, interval: 5s}
  labels: {release: kube-prometheus-stack}
