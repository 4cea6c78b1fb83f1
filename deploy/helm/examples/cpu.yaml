# A small model with no GPU, to try the chart.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
linkKeys:
  secret: link-keys
gateway:
  replicas: 1
scheduler:
  storage: {size: 5Gi}
worker:
  gpus: 0
  settings: {pool-memory: 512MiB, threads: 2}
  resources:
    requests: {cpu: "2", memory: 2Gi}
