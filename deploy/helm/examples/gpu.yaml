# Two replicas of one GPU each, for tenants, with a gated model that is downloaded once.
model:
  name: meta-llama/Llama-3.1-8B-Instruct
  tokenSecret: hugging-face
modelCache:
  claim: {enabled: true}
linkKeys:
  secret: link-keys
apiKeys:
  secret: api-keys
settings:
  max-model-len: 32768
worker:
  replicas: 2
  settings: {host-cache: 16GiB}
  resources:
    requests: {cpu: "4", memory: 24Gi}
networkPolicy:
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
monitoring:
  serviceMonitor: {enabled: true}
  rules: {enabled: true}
  dashboards: {enabled: true}
  labels: {release: kube-prometheus-stack}
